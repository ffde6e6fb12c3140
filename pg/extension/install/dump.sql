-- pg_dump leaves out an extension's rows and sequence values unless told otherwise.
DO $$
DECLARE
    v_relation regclass;
BEGIN
    -- One statement each: a single one cannot update the extension's catalog row twice.
    FOR v_relation IN
        SELECT oid FROM pg_class WHERE relnamespace = '{{.Schema}}'::regnamespace AND relkind IN ('r', 'S')
    LOOP
        PERFORM pg_extension_config_dump(v_relation, '');
    END LOOP;
END
$$;
