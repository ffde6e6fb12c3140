-- This database's node id: 0 on a single node. A function, so that cached plans hold it as a constant.
-- set_node() replaces it, which is why it stands here, where upgrades leave it alone.
CREATE FUNCTION pgrelay._node() RETURNS integer
LANGUAGE sql IMMUTABLE PARALLEL SAFE AS $$ SELECT 0 $$;
