DO $$
BEGIN
    IF current_setting('server_version_num')::integer < 150000 THEN
        RAISE EXCEPTION '{{.Name}} needs PostgreSQL 15 or later, and this server is %', current_setting('server_version')
            USING ERRCODE = 'feature_not_supported', HINT = 'Upgrade the server first.';
    END IF;
    IF to_regnamespace('{{.Schema}}') IS NOT NULL THEN
        RAISE EXCEPTION 'schema {{.Schema}} already exists'
            USING ERRCODE = 'duplicate_schema',
                  HINT = 'If "pg_relay install" made it, keep using that command. Otherwise rename it: ALTER SCHEMA {{.Schema}} RENAME TO another_name;';
    END IF;
    IF NOT has_database_privilege(current_database(), 'CREATE') THEN
        RAISE EXCEPTION 'role % may not create a schema in database %', quote_ident(current_user), quote_ident(current_database())
            USING ERRCODE = 'insufficient_privilege', HINT = 'Install as the owner of the database.';
    END IF;
END
$$;

CREATE SCHEMA {{.Schema}};
COMMENT ON SCHEMA {{.Schema}} IS '{{.Comment}}';
