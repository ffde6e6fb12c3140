-- The action of a workflow's channel. It has the rights and the search_path of the Processor or of the channel's role, as the
-- function and its run steps must, so every name here is qualified.

-- The first column of the statement's first row, as JSON. A role that the statement sets ends with it.
CREATE OR REPLACE FUNCTION pgrelay_flow._execute(p_sql text, p_arg jsonb) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    v_lower pg_catalog.text COLLATE pg_catalog."C" := pg_catalog.lower(p_sql COLLATE pg_catalog."C");
    v_role  pg_catalog.text := pg_catalog.current_setting('role');
    v_rows  refcursor;
    v_row   record;
    v_value pg_catalog.jsonb;
BEGIN
    -- Only a cursor tells whether a statement returns rows before it runs. The commonest that does not is spared the try.
    IF pg_catalog.left(pg_catalog.ltrim(v_lower, E' \t\r\n'), 6) NOT IN ('insert', 'update', 'delete') OR v_lower LIKE '%returning%' THEN
        BEGIN
            OPEN v_rows NO SCROLL FOR EXECUTE p_sql USING p_arg;
        EXCEPTION WHEN invalid_cursor_definition THEN
            v_rows := NULL;
        END;
    END IF;
    IF v_rows IS NULL THEN
        EXECUTE p_sql USING p_arg;
    ELSE
        FETCH v_rows INTO v_row;
        IF FOUND THEN
            SELECT nullif(e.value::pg_catalog.jsonb, 'null') INTO v_value FROM pg_catalog.json_each(pg_catalog.row_to_json(v_row)) e LIMIT 1;
            MOVE FORWARD ALL FROM v_rows;
        END IF;
        CLOSE v_rows;
        IF pg_catalog.octet_length(v_value::pg_catalog.text) > 1048576 THEN
            RAISE program_limit_exceeded USING HINT = 'Store it in a table, and return its key.',
                MESSAGE = pg_catalog.format('the result has %s bytes as text; the limit is 1 MiB', pg_catalog.octet_length(v_value::pg_catalog.text));
        END IF;
    END IF;
    IF pg_catalog.current_setting('role') <> v_role THEN
        PERFORM pg_catalog.set_config('role', v_role, false);
    END IF;
    RETURN v_value;
END $$;

-- Sends a request step, which takes a sender's rights. Returns the command with its event's id as arg, or why there is none;
-- or with neither, if it may not begin.
CREATE OR REPLACE FUNCTION pgrelay_flow._send(p_run bigint, c pgrelay_flow._command) RETURNS pgrelay_flow._command
LANGUAGE plpgsql AS $$
BEGIN
    IF NOT pgrelay_flow._may_begin(p_run, c) THEN
        c.arg := NULL;
        RETURN c;
    END IF;
    EXECUTE $sql$SELECT pg_catalog.to_jsonb(pgrelay_notifier.request($1, $2 ->> 'path', $2 ->> 'method', $2 -> 'json', $2 -> 'form',
                                            p_query => $2 -> 'query', p_headers => $2 -> 'headers'))$sql$ INTO c.arg USING c.target, c.arg;
    RETURN c;
EXCEPTION
    WHEN transaction_rollback THEN RAISE;
    WHEN OTHERS THEN
        c.error := CASE SQLSTATE
            WHEN '3F000' THEN 'request() needs the notifier. Run: pg_relay install --notifier'
            WHEN '42501' THEN pg_catalog.format('%s. Run: SELECT pgrelay_notifier.grant_sender(%L);', SQLERRM, current_user)
            ELSE SQLERRM END;
        RETURN c;
END $$;

-- Takes in the claimed event's news, which may be a run step to carry out, and then makes passes until the run must wait.
CREATE OR REPLACE FUNCTION pgrelay_flow._pass(p_function text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    e         record := pgrelay_flow._open();
    d         pgrelay_flow._deck := e.deck;
    v_passes  integer := 0;
    v_began   timestamp with time zone := pg_catalog.clock_timestamp();
    v_whose   pg_catalog.text := pg_catalog.current_setting('pgrelay.transaction', true);
    -- Steps that share a transaction need a snapshot each, and fire deferred triggers that a role or a caller must not.
    v_share   boolean := coalesce(v_whose, '') NOT IN ('caller', 'step') AND current_user = session_user
                         AND pg_catalog.current_setting('transaction_isolation') = 'read committed';
    v_handles boolean;
    v_result  pg_catalog.jsonb;
    v_taken   pgrelay_flow._taken[];
    c         pgrelay_flow._command;
    t         pgrelay_flow._taken;
BEGIN
    IF e.step IS NOT NULL THEN
        v_result := pgrelay_flow._execute(e.sql, e.arg);
        -- Its deferred triggers count towards its time, and must not fire in the try of the next step.
        IF v_share THEN
            SET CONSTRAINTS ALL IMMEDIATE;
            SET CONSTRAINTS ALL DEFERRED;
        END IF;
        d := pgrelay_flow._ran(e.run, e.step, e.attempts, v_result, v_share AND pgrelay_flow._is_quick(v_began, pg_catalog.clock_timestamp()));
    END IF;
    WHILE d.run IS NOT NULL LOOP
        -- Steps that are taken at once only join the deck, and are recorded together.
        LOOP
            c := pgrelay_flow._replay(p_function, d.input, d.stacks);
            v_passes := v_passes + 1;
            EXIT WHEN c.step IS NULL;
            IF v_handles IS NULL THEN
                -- Language 14 is SQL, whose frame _replay() does not count.
                SELECT pgrelay_flow._has_handler(p.prosrc) OR p.prolang = 14 INTO v_handles
                FROM pg_catalog.pg_proc p WHERE p.oid = pg_catalog.to_regprocedure(p_function || '(pg_catalog.jsonb)');
            END IF;
            IF v_handles OR c.after_catch OR c.doomed IS NULL THEN
                c := pgrelay_flow._rehearse(d, p_function, c);
            END IF;
            -- A step that may undo others needs a row that says so.
            v_share := v_share AND c.kind = 'run' AND NOT c.doomed AND v_passes < 20 AND d.shares_key IS NOT NULL
                       AND pgrelay_flow._is_quick(v_began, pg_catalog.clock_timestamp());
            EXIT WHEN (v_share AND (pgrelay_flow._mark(c.step, c.target) = ANY (d.quick) OR pgrelay_flow._was_quick(d.shares_key, c))) IS NOT TRUE;
            d.last := coalesce(d.last, 0) + 1;
            -- A batch that fails is run again singly, and many savepoints in it would slow the whole server.
            IF v_whose = 'batch' THEN
                t := pgrelay_flow._take(d.last, c);
            ELSE
                t := pgrelay_flow._try(d.last, c);
            END IF;
            IF pgrelay_flow._is_quick(t.started_at, t.finished_at) IS NOT TRUE THEN
                PERFORM pgrelay_flow._note_slow(d.run, c);
                EXIT WHEN t.n IS NULL;
            END IF;
            v_taken := pg_catalog.array_append(v_taken, t);
            d.stacks := pg_catalog.array_append(d.stacks,
                ROW(pgrelay_flow._pile('run', t.name), ARRAY[ROW(t.n, 'ok', t.result, NULL)::pgrelay_flow._card])::pgrelay_flow._stack);
        END LOOP;
        IF c.kind = 'request' THEN
            c := pgrelay_flow._send(d.run, c);
        END IF;
        -- A long row of steps that end at once is spread over several events.
        d := pgrelay_flow._obey(d.run, v_taken, c, v_passes < 20);
        v_taken := NULL;
    END LOOP;
END $$;
