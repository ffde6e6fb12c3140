-- Where the core reaches out to what is built on it.

-- Removes up to p_limit old rows of each kind that follows the log's retention. True if there may be more.
CREATE OR REPLACE FUNCTION pgrelay._purge_companions(p_before timestamptz, p_limit integer) RETURNS boolean
LANGUAGE sql AS $$ SELECT p_before IS NULL AND p_limit IS NULL $$;

-- Warn-only checks of the registered companions, for preflight().
CREATE OR REPLACE FUNCTION pgrelay._preflight_companions(p_role oid)
RETURNS TABLE (check_name text, status text, detail text)
LANGUAGE sql AS $$ SELECT NULL, NULL, NULL WHERE p_role IS NULL $$;
