-- This database's node id: 0 on a single node.
CREATE FUNCTION pgrelay._node() RETURNS integer
LANGUAGE sql IMMUTABLE PARALLEL SAFE AS $$ SELECT 0 $$;
