-- A sql action with a role runs in a SECURITY DEFINER function that the role owns, in the schema pgrelay_roles.
-- This is what that function is, and how it is checked and called. make.sql creates and drops it.

CREATE OR REPLACE FUNCTION pgrelay._role_routine_prefix(p_channel_key bigint) RETURNS text
LANGUAGE sql IMMUTABLE AS $$ SELECT 'action_' || to_hex(p_channel_key) || '_' $$;

-- A new action gets a new name, so a node that has only the old function lacks this one, and waits.
CREATE OR REPLACE FUNCTION pgrelay._role_routine_name(p_channel_key bigint, p_role text, p_action text) RETURNS name
LANGUAGE sql IMMUTABLE AS $$
    SELECT (pgrelay._role_routine_prefix(p_channel_key) || to_hex(hashtextextended(p_action, hashtextextended(p_role, 0))))::name
$$;

CREATE OR REPLACE FUNCTION pgrelay._role_routine(p_channel_key bigint, p_role text, p_action text) RETURNS oid
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT p.oid FROM pg_proc p
            WHERE p.proname = pgrelay._role_routine_name(p_channel_key, p_role, p_action) AND p.proargtypes = '25'::oidvector  -- (text)
              AND p.pronamespace = to_regnamespace('pgrelay_roles')::oid);
END $$;

-- Whether the channel's events must wait, since this node lacks the function.
CREATE OR REPLACE FUNCTION pgrelay._lacks_role_routine(a pgrelay.actions, p_role text) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN p_role IS NOT NULL AND pgrelay._is_statement(a.action_type) AND a.active
                THEN pgrelay._role_routine(a.channel_key, p_role, a.action) IS NULL ELSE false END
$$;

-- The function's source, which names its settings, so that it shows a change to those too.
--
-- Any action without a role can call the function, so it trusts nothing about its caller. It checks its own owner, whom a
-- restore may have changed. It fires deferred triggers, which would otherwise run as the Processor, but only those of
-- tables that the action wrote: SET CONSTRAINTS ALL would run the caller's pending ones as the role.
CREATE OR REPLACE FUNCTION pgrelay._role_routine_body(p_role text, p_action text, p_config text[]) RETURNS text
LANGUAGE sql STABLE AS $fn$
    SELECT format($body$
-- Made by pg_relay, which will not run it once it is altered. %3$s
DECLARE
    v_writes pg_catalog.jsonb;
    v_fire   pg_catalog.text;
    v_rows   bigint;
BEGIN
    IF current_user OPERATOR(pg_catalog.<>) %1$L OR NOT pg_catalog.has_function_privilege(
        CASE WHEN pg_catalog.current_setting('role') OPERATOR(pg_catalog.=) 'none' THEN session_user
             ELSE pg_catalog.current_setting('role')::pg_catalog.name END, 'pgrelay._holds_relay()'::pg_catalog.regprocedure, 'EXECUTE')
    THEN
        RAISE insufficient_privilege USING MESSAGE = pg_catalog.format('this action runs only for a Processor, and only as role "%%s"', %1$L);
    ELSIF pg_catalog.current_setting('pgrelay.deferring', true) OPERATOR(pg_catalog.=) 'true' THEN
        v_writes := pgrelay._role_writes();
    END IF;
    EXECUTE %2$L USING $1;
    GET DIAGNOSTICS v_rows = ROW_COUNT;
    WHILE v_writes IS NOT NULL LOOP
        SELECT pgrelay._role_firing(v_writes), pgrelay._role_writes() INTO v_fire, v_writes;
        EXIT WHEN v_fire IS NULL;
        EXECUTE v_fire;
    END LOOP;
    RETURN v_rows;
END $body$, p_role, p_action, translate(array_to_string(p_config, ' '), E'"\r\n', ''))
$fn$;

-- Users' deferrable triggers, each with a count that rises when this session writes to its table. STABLE, so that it is inlined.
CREATE OR REPLACE FUNCTION pgrelay._deferrable_triggers() RETURNS TABLE (constraint_id oid, writes bigint)
LANGUAGE sql STABLE AS $$
    SELECT t.tgconstraint,
           pg_stat_get_xact_tuples_inserted(t.tgrelid) + pg_stat_get_xact_tuples_updated(t.tgrelid) + pg_stat_get_xact_tuples_deleted(t.tgrelid)
    FROM pg_trigger t WHERE t.tgdeferrable AND NOT t.tgisinternal
      AND (SELECT c.relnamespace FROM pg_class c WHERE c.oid = t.tgrelid) <> 'pgrelay'::regnamespace
$$;

CREATE OR REPLACE FUNCTION pgrelay._role_writes() RETURNS jsonb
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT coalesce(jsonb_object_agg(constraint_id, writes), '{}') FROM pgrelay._deferrable_triggers());
END $$;

-- The statements that fire the triggers of tables written since _role_writes() gave p_writes, and defer them again.
-- SET CONSTRAINTS goes by name, so one that shares its name with a trigger on another owner's table is left out.
CREATE OR REPLACE FUNCTION pgrelay._role_firing(p_writes jsonb) RETURNS text
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (
        SELECT string_agg(format('SET CONSTRAINTS %1$s.%2$I IMMEDIATE;' || CASE WHEN c.condeferred THEN ' SET CONSTRAINTS %1$s.%2$I DEFERRED;' ELSE '' END,
                                 c.connamespace::regnamespace, c.conname), ' ' ORDER BY c.conname)
        FROM pgrelay._deferrable_triggers() t JOIN pg_constraint c ON c.oid = t.constraint_id JOIN pg_class r ON r.oid = c.conrelid
        WHERE t.writes > coalesce((p_writes ->> c.oid::text)::bigint, 0) AND NOT EXISTS (
            SELECT FROM pg_constraint twin JOIN pg_class o ON o.oid = twin.conrelid
            WHERE (twin.conname, twin.connamespace) = (c.conname, c.connamespace) AND o.relowner <> r.relowner));
END $$;

-- The version of the function's catalog row, or NULL unless it is as make.sql made it.
CREATE OR REPLACE FUNCTION pgrelay._role_routine_version(p_routine oid, p_role text, p_action text) RETURNS xid
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT p.xmin FROM pg_proc p
            WHERE p.oid = p_routine AND pg_get_userbyid(p.proowner) = p_role AND p.prosecdef AND p.provolatile = 'v' AND NOT p.proisstrict
              AND p.prorettype = 'bigint'::regtype AND p.prosrc = pgrelay._role_routine_body(p_role, p_action, p.proconfig));
END $$;

-- The statement that runs the action as the role, or NULL if this node lacks the function. The function is examined here,
-- once for many events; for each of them _relay_unaltered() only sees that its catalog row is still the same.
CREATE OR REPLACE FUNCTION pgrelay._role_statement(p_channel_key bigint, p_role text, p_action text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    v_routine oid := pgrelay._role_routine(p_channel_key, p_role, p_action);
    v_call    text := 'pgrelay_roles.%s(pgrelay._relay_unaltered(%s, %L, %L, %L))';
BEGIN
    IF pgrelay._counts_rows(p_channel_key, p_action) THEN
        v_call := 'pgrelay._relay_note_rows(' || v_call || ')';
    END IF;
    RETURN (
        SELECT format('SELECT ' || v_call, p.proname,
            -- The setting tells the function that there are deferrable triggers to look for.
            CASE WHEN EXISTS (SELECT FROM pgrelay._deferrable_triggers())
                 THEN 'CASE WHEN pg_catalog.set_config(''pgrelay.deferring'', ''true'', true) IS NOT NULL THEN $1 END' ELSE '$1' END,
            p.oid, p.ctid, pgrelay._role_routine_version(p.oid, p_role, p_action))
        FROM pg_proc p WHERE p.oid = v_routine);
END $$;

-- As _executor_input(), for a channel that may have a role or be a workflow's.
CREATE OR REPLACE FUNCTION pgrelay._channel_input(p_channel_key bigint, p_action_type text, p_action text, p_role text) RETURNS text
LANGUAGE sql AS $$
    SELECT CASE WHEN p_role IS NOT NULL AND pgrelay._is_statement(p_action_type) THEN pgrelay._role_statement(p_channel_key, p_role, p_action)
                WHEN p_action_type = 'pg_relay.flow' THEN pgrelay._pass_statement(p_channel_key, p_action)
                ELSE pgrelay._executor_input(p_action_type, p_action) END
$$;

-- Returns the payload. p_at spares the index; a row that VACUUM FULL has moved makes the statement outdated.
CREATE OR REPLACE FUNCTION pgrelay._relay_unaltered(p_payload text, p_routine oid, p_at tid, p_version xid) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM pg_catalog.pg_proc p
    WHERE p.ctid OPERATOR(pg_catalog.=) p_at AND p.oid OPERATOR(pg_catalog.=) p_routine AND p.xmin OPERATOR(pg_catalog.=) p_version;
    IF NOT FOUND THEN
        RAISE EXCEPTION 'function %, which runs this action as its role, was altered or has another owner', p_routine::pg_catalog.regproc
            USING ERRCODE = 'insufficient_privilege',
                  HINT = 'As a member of the role, run pgrelay.alter_channel(channel, ''{}'') to make it anew, then pgrelay.replay().';
    END IF;
    RETURN p_payload;
END $$;

-- Whether a statement of _role_statement() has been replaced since the claim. Its failure is then not the event's fault.
CREATE OR REPLACE FUNCTION pgrelay._relay_outdated(p_id bigint, p_statement text) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
BEGIN
    IF NOT p_statement ^@ ANY (ARRAY['SELECT pgrelay_roles.', 'SELECT pgrelay._relay_note_rows(']) THEN
        RETURN false;
    END IF;
    RETURN NOT EXISTS (
        SELECT FROM pgrelay.queue q JOIN pgrelay.actions a USING (channel_key) LEFT JOIN pgrelay.channel_settings s USING (channel_key)
        WHERE q.id = p_id AND p_statement = pgrelay._channel_input(a.channel_key, a.action_type, a.action, s.role));
END $$;
