-- New objects belong to the schema's owner alone, whoever runs an upgrade and whatever
-- ALTER DEFAULT PRIVILEGES says. Objects that an upgrade found in place are left as they are.
DO $$
DECLARE
    v_schema constant oid := '{{.Schema}}'::regnamespace;
    v_owner constant regrole := (SELECT nspowner FROM pg_namespace WHERE oid = v_schema);
    v_old constant oid[] := coalesce(nullif(current_setting('{{.Name}}.old_objects', true), ''), '{}');
    v_object record;
    v_grantee text;
BEGIN
    FOR v_object IN
        SELECT * FROM (
            SELECT oid, 'SCHEMA' AS kind, oid::regnamespace::text AS name, nspowner AS owner, nspacl AS acl,
                   'USAGE' AS public_right, 0 AS turn
            FROM pg_namespace WHERE oid = v_schema
            UNION ALL
            -- Tables go before sequences, which cannot change owner ahead of their table.
            SELECT oid, 'TABLE', oid::regclass::text, relowner, relacl, NULL, (relkind = 'S')::integer
            FROM pg_class WHERE relnamespace = v_schema AND relkind IN ('r', 'p', 'v', 'm', 'S')
            UNION ALL
            SELECT oid, 'ROUTINE', oid::regprocedure::text, proowner, coalesce(proacl, acldefault('f', proowner)),
                   CASE WHEN proname = ANY (string_to_array('{{join .Public ","}}', ',')) THEN 'EXECUTE' END, 0
            FROM pg_proc WHERE pronamespace = v_schema
        ) objects
        WHERE oid <> ALL (v_old)
        ORDER BY turn
    LOOP
        FOR v_grantee IN
            SELECT DISTINCT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END
            FROM aclexplode(v_object.acl) WHERE grantee <> v_object.owner
        LOOP
            EXECUTE format('REVOKE ALL ON %s %s FROM %s', v_object.kind, v_object.name, v_grantee);
        END LOOP;
        IF v_object.owner <> v_owner THEN
            EXECUTE format('ALTER %s %s OWNER TO %s', v_object.kind, v_object.name, v_owner);
        END IF;
        IF v_object.public_right IS NOT NULL THEN
            EXECUTE format('GRANT %s ON %s %s TO PUBLIC', v_object.public_right, v_object.kind, v_object.name);
        END IF;
    END LOOP;
END
$$;
