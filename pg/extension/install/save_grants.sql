-- An upgrade may drop a routine and create it anew, so rights are remembered by the routine's name.
DO $$
DECLARE
    v_schema constant oid := '{{.Schema}}'::regnamespace;
BEGIN
    PERFORM set_config('{{.Name}}.old_objects', array(
        SELECT v_schema
        UNION ALL SELECT oid FROM pg_class WHERE relnamespace = v_schema
        UNION ALL SELECT oid FROM pg_proc WHERE pronamespace = v_schema)::text, true);

    PERFORM set_config('{{.Name}}.old_grants', jsonb_agg(g)::text, true)
    FROM (
        SELECT p.proname, a.grantee, a.is_grantable
        FROM pg_proc p, aclexplode(coalesce(p.proacl, acldefault('f', p.proowner))) a
        WHERE p.pronamespace = v_schema
    ) g;

    PERFORM set_config('{{.Name}}.old_bundles', coalesce(jsonb_agg(b), '[]')::text, true)
    FROM (
        SELECT marker.proname AS marker, p.proname
        FROM pg_proc marker, {{.Schema}}._bundle(substring(marker.proname FROM '^_holds_(.*)')) member, pg_proc p
        WHERE marker.pronamespace = v_schema AND marker.proname ^@ '_holds_' AND p.oid = member
    ) b;
END
$$;
