-- Which rows a Processor in a given mode may dispatch.

CREATE OR REPLACE FUNCTION pgrelay.node_id() RETURNS integer
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$ SELECT pgrelay._node() $$;

CREATE OR REPLACE FUNCTION pgrelay._cluster_scope(p_mode text) RETURNS text
LANGUAGE sql AS $$
    SELECT CASE pgrelay._choice('p_mode', coalesce(p_mode, 'single'), '{single,multi-node,leader}')
        WHEN 'single' THEN 'all' WHEN 'multi-node' THEN 'own' ELSE 'none' END
$$;

-- The unrestricted rows that this node dispatches: 'all', its 'own', or 'none'.
CREATE OR REPLACE FUNCTION pgrelay._scope(p_mode text) RETURNS text
LANGUAGE sql AS $$ SELECT CASE WHEN p_mode = 'single' THEN 'all' ELSE pgrelay._cluster_scope(p_mode) END $$;

CREATE OR REPLACE FUNCTION pgrelay._in_scope(p_scope text, p_owner_node bigint, p_run_in_node bigint) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT coalesce(p_run_in_node = pgrelay._node(), p_scope = 'all' OR (p_scope = 'own' AND p_owner_node = pgrelay._node()))
$$;

-- Whether this node does the work that is done once per cluster: schedules and retention.
CREATE OR REPLACE FUNCTION pgrelay._is_coordinator(p_mode text) RETURNS boolean
LANGUAGE sql AS $$ SELECT pgrelay._scope(p_mode) = 'all' $$;

-- A claim's last check on a cluster node. The log row, not dispatched_at, is the proof that an event is done.
CREATE OR REPLACE FUNCTION pgrelay._cluster_admits(p_id bigint, p_mode text) RETURNS boolean
LANGUAGE sql AS $$ SELECT p_mode IS NOT NULL AND NOT EXISTS (SELECT FROM pgrelay.log WHERE queue_id = p_id) $$;

-- Whether the mode suits this database, in the form of preflight()'s rows.
CREATE OR REPLACE FUNCTION pgrelay._relay_check_mode(p_mode text) RETURNS TABLE (check_name text, status text, detail text)
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'mode', 'error', format('--mode %s needs a node id: run SELECT pgrelay.set_node(N) on this database', p_mode)
    WHERE p_mode <> 'single' AND pgrelay._node() = 0
$$;

-- A node's duties to the cluster; each Processor calls it once a second. Returns what an operator should know.
CREATE OR REPLACE FUNCTION pgrelay._relay_tend(p_mode text) RETURNS SETOF text
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$ SELECT p_mode WHERE false $$;
