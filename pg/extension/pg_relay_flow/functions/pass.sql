-- The action of a workflow's channel. It has the rights and the search_path of the Processor or of the channel's role, as the
-- function and its run steps must, so every name here is qualified.

-- The first column of the statement's first row, as JSON.
CREATE OR REPLACE FUNCTION pgrelay_flow._execute(p_sql text, p_arg jsonb) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    v_rows  refcursor;
    v_row   record;
    v_value pg_catalog.jsonb;
BEGIN
    -- Only a cursor tells whether a statement returns rows before it runs. The commonest that does not is spared the try.
    IF p_sql !~* E'^\\s*(insert|update|delete)\\M' OR pg_catalog.lower(p_sql COLLATE pg_catalog."C") LIKE '%returning%' THEN
        BEGIN
            OPEN v_rows NO SCROLL FOR EXECUTE p_sql USING p_arg;
        EXCEPTION WHEN invalid_cursor_definition THEN
            v_rows := NULL;
        END;
    END IF;
    IF v_rows IS NULL THEN
        EXECUTE p_sql USING p_arg;
        RETURN NULL;
    END IF;
    FETCH v_rows INTO v_row;
    IF FOUND THEN
        SELECT e.value INTO v_value FROM pg_catalog.json_each(pg_catalog.row_to_json(v_row)) e LIMIT 1;
        MOVE FORWARD ALL FROM v_rows;
    END IF;
    CLOSE v_rows;
    IF pg_catalog.octet_length(v_value::pg_catalog.text) > 1048576 THEN
        RAISE program_limit_exceeded USING HINT = 'Store it in a table, and return its key.',
            MESSAGE = pg_catalog.format('the result has %s bytes as text; the limit is 1 MiB', pg_catalog.octet_length(v_value::pg_catalog.text));
    END IF;
    RETURN nullif(v_value, 'null');
END $$;

-- Sends a request step, which takes a sender's rights. Returns the command with its event's id, or why there is none.
CREATE OR REPLACE FUNCTION pgrelay_flow._send(p_command jsonb) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    v_id bigint;
BEGIN
    EXECUTE $sql$SELECT pgrelay_notifier.request($1 ->> 'profile', $1 ->> 'path', $1 ->> 'method', $1 -> 'json', $1 -> 'form',
                                                 p_query => $1 -> 'query', p_headers => $1 -> 'headers')$sql$ INTO v_id USING p_command;
    RETURN p_command || pg_catalog.jsonb_build_object('id', v_id);
EXCEPTION
    WHEN transaction_rollback THEN RAISE;
    WHEN OTHERS THEN
        RETURN p_command || pg_catalog.jsonb_build_object('error', CASE SQLSTATE
            WHEN '3F000' THEN 'request() needs the notifier. Run: pg_relay install --notifier'
            WHEN '42501' THEN pg_catalog.format('%s. Run: SELECT pgrelay_notifier.grant_sender(%L);', SQLERRM, current_user)
            ELSE SQLERRM END);
END $$;

-- Takes in the claimed event's news, which may be a run step to carry out, and then makes passes until the run must wait.
CREATE OR REPLACE FUNCTION pgrelay_flow._pass(p_function text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    e         record := pgrelay_flow._open();
    v_go      boolean := e.has_news;
    v_passes  integer := 0;
    v_began   timestamp with time zone := pg_catalog.clock_timestamp();
    v_whose   pg_catalog.text := coalesce(pg_catalog.current_setting('pgrelay.transaction', true), '');
    -- Steps that share a transaction need a snapshot each, and fire deferred triggers that a role or a caller must not.
    v_share   boolean := v_whose <> 'caller' AND current_user = session_user
                         AND pg_catalog.current_setting('transaction_isolation') = 'read committed';
    v_command pg_catalog.jsonb;
    v_handles boolean;
    v_taken   pgrelay_flow._taken[];
    d         pgrelay_flow._deck;
    t         pgrelay_flow._taken;
BEGIN
    IF e.step IS NOT NULL THEN
        v_command := pgrelay_flow._execute(e.sql, e.arg);
        v_go := pgrelay_flow._ran(e.run, e.step, e.attempts, v_command, v_share AND pgrelay_flow._is_quick(v_began, pg_catalog.clock_timestamp())) AND v_go;
    END IF;
    WHILE v_go LOOP
        d := pgrelay_flow._read_deck(e.run);
        -- Steps that are taken at once only join the deck, and are recorded together.
        LOOP
            v_command := pgrelay_flow._replay(d, p_function);
            v_passes := v_passes + 1;
            EXIT WHEN NOT v_command ? 'step';
            IF v_handles IS NULL THEN
                SELECT pg_catalog.lower(p.prosrc) LIKE '%exception%' AND p.prosrc ~* E'\\mexception\\M[^;'']*\\mwhen\\M' INTO v_handles
                FROM pg_catalog.pg_proc p WHERE p.oid = pg_catalog.to_regprocedure(p_function || '(pg_catalog.jsonb)');
            END IF;
            IF v_handles OR v_command -> 'after_catch' = 'true' THEN
                v_command := pgrelay_flow._rehearse(d, p_function, v_command);
            END IF;
            v_share := v_share AND v_command ->> 'kind' = 'run' AND v_passes < 20 AND d.shares_key IS NOT NULL
                       AND pgrelay_flow._is_quick(v_began, pg_catalog.clock_timestamp());
            EXIT WHEN NOT (v_share AND pgrelay_flow._was_quick(d.shares_key, v_command));
            IF v_taken IS NULL THEN
                SET CONSTRAINTS ALL IMMEDIATE;
                SET CONSTRAINTS ALL DEFERRED;
            END IF;
            -- A batch that fails is run again singly, and many savepoints in it would slow the whole server.
            t := CASE v_whose WHEN 'batch' THEN pgrelay_flow._take(d.last + 1, v_command) ELSE pgrelay_flow._try(d.last + 1, v_command) END;
            IF pgrelay_flow._is_quick(t.started_at, t.finished_at) IS NOT TRUE THEN
                PERFORM pgrelay_flow._note_slow(e.run, v_command);
                EXIT WHEN t.n IS NULL;
            END IF;
            v_taken := pg_catalog.array_append(v_taken, t);
            d := ROW(d.input, pg_catalog.array_append(d.stacks, ROW(pgrelay_flow._pile('run', t.name),
                     ARRAY[ROW(t.n, 'ok', t.result, NULL)::pgrelay_flow._card])::pgrelay_flow._stack), t.n, d.shares_key)::pgrelay_flow._deck;
        END LOOP;
        IF v_command ->> 'kind' = 'request' THEN
            v_command := CASE WHEN pgrelay_flow._may_begin(e.run, v_command) THEN pgrelay_flow._send(v_command) ELSE v_command END;
        END IF;
        -- A long row of steps that end at once is spread over several events.
        v_go := pgrelay_flow._obey(e.run, v_taken, v_command, v_passes < 20);
        v_taken := NULL;
    END LOOP;
END $$;
