-- Installs or upgrades pg_relay in the current database. Run it as the database's owner:
--     psql -v ON_ERROR_STOP=1 -f this_file
-- Running it again is harmless.
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL search_path = pg_catalog, pg_temp;
SET LOCAL check_function_bodies = off;
SET LOCAL client_min_messages = notice;

-- Installers take turns, with each other and with the grant functions.
DO $$
BEGIN
    PERFORM pg_advisory_xact_lock(hashtextextended('pg_relay privileges', 0));
    PERFORM set_config('pg_relay.installer', current_setting('role'), true);
END
$$;
{{range .}}
DO $install$
DECLARE
    v_owner constant regrole := (SELECT nspowner FROM pg_namespace WHERE nspname = '{{.Schema}}');
    v_found text;
BEGIN
    IF EXISTS (SELECT FROM pg_extension WHERE extname = '{{.Name}}') THEN
        RAISE EXCEPTION '{{.Name}} is installed in this database as an extension'
            USING ERRCODE = 'object_not_in_prerequisite_state',
                  HINT = 'Put the new files on the server with "pg_relay install --files DIR", then run: ALTER EXTENSION {{.Name}} UPDATE;'
                      || ' To add the notifier, run: CREATE EXTENSION pg_relay_notifier;';
    END IF;
    IF v_owner IS NOT NULL THEN
        IF NOT EXISTS (SELECT FROM pg_proc WHERE pronamespace = to_regnamespace('{{.Schema}}') AND proname = '_version') THEN
            RAISE EXCEPTION 'schema {{.Schema}} already exists and is not an installation of {{.Name}}'
                USING ERRCODE = 'duplicate_schema', HINT = 'Rename it first: ALTER SCHEMA {{.Schema}} RENAME TO another_name;';
        END IF;
        IF NOT pg_has_role(v_owner, 'USAGE') THEN
            RAISE EXCEPTION 'schema {{.Schema}} belongs to role %', v_owner
                USING ERRCODE = 'insufficient_privilege', HINT = format('Install as %s.', v_owner);
        END IF;
        -- All of it keeps one owner, also when a superuser upgrades it or adds the notifier.
        EXECUTE format('SET LOCAL ROLE %s', v_owner);
        v_found := {{.Schema}}._version();
    END IF;

    IF v_found IS NULL THEN
{{- range .Fresh}}
        EXECUTE $pg_relay_file${{.}}$pg_relay_file$;
{{- end}}
        RAISE NOTICE 'installed {{.Name}} {{.Version}} in database %', quote_ident(current_database());
    ELSIF v_found = '{{.Version}}' THEN
        RAISE NOTICE '{{.Name}} {{.Version}} is already installed in database %', quote_ident(current_database());
{{- $package := .}}{{range .Upgrades}}
    ELSIF v_found = '{{.From}}' THEN
{{- range .Steps}}
        EXECUTE $pg_relay_file${{.}}$pg_relay_file$;
{{- end}}
        RAISE NOTICE 'upgraded {{$package.Name}} from % to {{$package.Version}} in database %', v_found, quote_ident(current_database());
{{- end}}
    ELSIF string_to_array(substring(v_found FROM '^\d+(?:\.\d+)*'), '.')::numeric[] > string_to_array('{{.Version}}', '.')::numeric[] THEN
        RAISE EXCEPTION 'the database has {{.Name}} %, which is newer than this program''s {{.Version}}', v_found
            USING ERRCODE = 'object_not_in_prerequisite_state', HINT = format('Use pg_relay %s or later.', v_found);
    ELSE
        RAISE EXCEPTION 'there is no upgrade from {{.Name}} % to {{.Version}}', v_found
            USING ERRCODE = 'object_not_in_prerequisite_state', HINT = 'Upgrade with a release in between first.';
    END IF;
END
$install$;
{{end}}
DO $$
BEGIN
    PERFORM set_config('role', current_setting('pg_relay.installer'), true);
    IF to_regrole('pgrelay') IS NULL THEN
        BEGIN
            CREATE ROLE pgrelay LOGIN;
            RAISE NOTICE 'created login role pgrelay'
                USING HINT = 'If the server asks for passwords, give it one in psql: \password pgrelay';
        EXCEPTION
            -- Roles are shared, so an installer in another database may have got there first.
            WHEN duplicate_object OR unique_violation THEN NULL;
            WHEN insufficient_privilege THEN
                RAISE WARNING 'the Processor''s role pgrelay is missing, and % may not create roles', quote_ident(current_user)
                    USING HINT = 'Have an administrator run: CREATE ROLE pgrelay LOGIN PASSWORD ''...''; then install again to grant its rights.';
                RETURN;
        END;
    END IF;
{{- range .}}
    PERFORM {{.Schema}}.grant_relay();
{{- end}}
    IF (SELECT nspowner FROM pg_namespace WHERE nspname = 'pgrelay') = to_regrole('pgrelay') THEN
        RAISE WARNING 'role pgrelay owns the schema, so actions that run as pgrelay can change the queue and the log'
            USING HINT = 'Run the Processor as another role, after: SELECT pgrelay.grant_relay(''that_role'');';
    END IF;
    RAISE NOTICE 'role pgrelay has the rights a Processor needs';
END
$$;

COMMIT;
