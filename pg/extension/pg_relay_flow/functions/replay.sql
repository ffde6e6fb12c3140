-- One pass of a workflow's function: read-only, from the top, until it returns, fails or needs a step that has not ended.
-- It suspends by raising P0004 (assert_failure), which passes through WHEN OTHERS, with a command in the detail.
--
-- A handler in the function rolls back every setting made in its block, but not the position of a cursor. So each step's
-- stored outcome, its card, is dealt as a cursor, and a card that is drawn stays drawn. Another cursor counts the draws;
-- where a setting that counts them too has fallen behind, an exception was caught.

-- Fails the run for a mistake in its code. No handler sees it, so nothing is undone, and the run can be retried.
CREATE OR REPLACE FUNCTION pgrelay_flow._stop(p_sqlstate text, p_message text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    c pgrelay_flow._command;
BEGIN
    c.kind := 'fail';
    c.sqlstate := p_sqlstate;
    c.error := p_message;
    RAISE SQLSTATE 'P0004' USING MESSAGE = 'pgrelay_flow suspends', DETAIL = c;
END $$;

-- For a step that has begun and has no result: raises its failure, or suspends the function to wait for it.
CREATE OR REPLACE FUNCTION pgrelay_flow._halt_at(p_card pgrelay_flow._card, p_name text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    c pgrelay_flow._command;
BEGIN
    IF p_card.status = 'error' THEN
        RAISE EXCEPTION 'step "%" failed: %', p_name, p_card.error
            USING ERRCODE = 'RF001', DETAIL = coalesce(p_card.result, 'null'), COLUMN = p_name, CONSTRAINT = p_card.n;
    ELSIF p_card.status IN ('cancelled', 'unbegun') THEN
        RAISE EXCEPTION 'the run was cancelled at step "%"', p_name USING ERRCODE = 'RF002', COLUMN = p_name;
    END IF;
    c.kind := 'wait';
    c.n := p_card.n;
    RAISE SQLSTATE 'P0004' USING MESSAGE = 'pgrelay_flow suspends', DETAIL = c;
END $$;

-- The argument of a new step's command. Stops the run if the step cannot begin.
CREATE OR REPLACE FUNCTION pgrelay_flow._checked_arg(p_kind text, p_name text, p_arg jsonb, p_payloads text[]) RETURNS jsonb
LANGUAGE plpgsql AS $$
BEGIN
    IF coalesce(pg_catalog.length(p_name), 0) NOT BETWEEN 1 AND 200 THEN
        PERFORM pgrelay_flow._stop('22023', pg_catalog.format('%s() was given a name of %s characters. Give one of 1 to 200.',
                                                              p_kind, coalesce(pg_catalog.length(p_name), 0)));
    ELSIF p_kind = 'await' AND coalesce(pg_catalog.current_setting('pgrelay_flow.rehearsing', true), '') = '' THEN
        PERFORM pgrelay_flow._stop('42704', pg_catalog.format('await() found no step "%s". Begin it with pgrelay_flow.spawn() first.', p_name));
    ELSIF p_kind = 'sleep' AND p_arg IS NULL THEN
        PERFORM pgrelay_flow._stop('22004', pg_catalog.format('sleep "%s" has no duration. Give p_for an interval.', p_name));
    ELSIF pg_catalog.cardinality(p_payloads) > 100000 THEN
        PERFORM pgrelay_flow._stop('54000', pg_catalog.format('map "%s" has %s items; the limit is 100,000. Split it into several maps.',
                                                              p_name, pg_catalog.cardinality(p_payloads)));
    ELSIF p_payloads IS NOT NULL THEN
        RETURN pg_catalog.to_jsonb(ARRAY(SELECT pg_catalog.unnest(p_payloads)));
    END IF;
    RETURN p_arg;
END $$;

-- Every step function: returns the result on the step's card, or suspends the function to begin the step.
CREATE OR REPLACE FUNCTION pgrelay_flow._step(p_kind text, p_name text, p_target text, p_arg jsonb, p_payloads text[]) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    v_pile    refcursor := 'pgrelay_flow.draws';
    v_counted integer := nullif(pg_catalog.current_setting('pgrelay_flow.drawn', true), '')::integer + 1;
    v_drawn   integer;
    v_set     pg_catalog.text;
    v_card    pgrelay_flow._card;
BEGIN
    IF v_counted IS NULL THEN
        RAISE EXCEPTION 'pgrelay_flow.%() was called outside a workflow', p_kind USING ERRCODE = 'object_not_in_prerequisite_state',
            HINT = 'Call it from a function named in pgrelay_flow.define(), not from a step, and begin a run with pgrelay_flow.start().';
    END IF;
    FETCH v_pile INTO v_drawn;
    IF NOT FOUND THEN
        PERFORM pgrelay_flow._stop('54000', 'the function calls step functions more than 10,000 times in one pass. Give its loop an end.');
    END IF;
    -- An await has no row to note a caught exception in, so it leaves the count as far behind as it was.
    v_set := pg_catalog.set_config('pgrelay_flow.drawn', CASE p_kind WHEN 'await' THEN v_counted ELSE v_drawn END::pg_catalog.text, true);
    v_pile := pgrelay_flow._pile(p_kind, p_name);
    IF pg_catalog.strpos(pg_catalog.current_setting('pgrelay_flow.piles'), v_pile::pg_catalog.text) > 0 THEN
        IF p_kind = 'await' THEN
            FETCH FIRST FROM v_pile INTO v_card;
        ELSE
            FETCH v_pile INTO v_card;
        END IF;
        IF p_kind = 'spawn' AND v_card.status <> 'unbegun' THEN
            RETURN NULL;
        ELSIF v_card.status = 'ok' THEN
            RETURN v_card.result;
        ELSIF FOUND THEN
            IF v_card.status = 'pending' AND pg_catalog.current_setting('pgrelay_flow.rehearsing', true) <> '' THEN
                IF pgrelay_flow._pretend(p_name) THEN
                    RETURN NULL;
                END IF;
            END IF;
            PERFORM pgrelay_flow._halt_at(v_card, p_name);
        ELSIF p_kind <> 'wait_for' THEN
            PERFORM pgrelay_flow._stop('42710', pg_catalog.format(
                'the step name "%s" is used twice. Give each step a name of its own; in a loop, add the counter to it.', p_name));
        END IF;
    END IF;
    -- A run step has only its name to check, and is the commonest, so it is spared the call.
    IF (p_kind = 'run' AND pg_catalog.length(p_name) BETWEEN 1 AND 200) IS NOT TRUE THEN
        -- A handler cannot know which branches its block had spawned.
        IF p_kind = 'await' AND v_counted < v_drawn THEN
            RETURN NULL;
        END IF;
        p_arg := pgrelay_flow._checked_arg(p_kind, p_name, p_arg, p_payloads);
    END IF;
    IF pg_catalog.current_setting('pgrelay_flow.rehearsing', true) <> '' THEN
        IF pgrelay_flow._pretend(p_name) THEN
            RETURN NULL;
        END IF;
    END IF;
    RAISE SQLSTATE 'P0004' USING MESSAGE = 'pgrelay_flow suspends',
        DETAIL = ROW(p_kind, p_name, v_counted < v_drawn, p_target, p_arg, false, NULL, NULL, NULL)::pgrelay_flow._command;
END $$;

-- Returns the function's command.
CREATE OR REPLACE FUNCTION pgrelay_flow._replay(p_function text, p_input jsonb, p_stacks pgrelay_flow._stack[]) RETURNS pgrelay_flow._command
LANGUAGE plpgsql AS $$
DECLARE
    v_piles  pg_catalog.text := '';
    v_pile   refcursor := 'pgrelay_flow.draws';
    v_cards  pgrelay_flow._card[];
    v_detail pg_catalog.text;
    v_step   pg_catalog.text;
    v_frames pg_catalog.text;
    c        pgrelay_flow._command;
BEGIN
    OPEN v_pile FOR SELECT pg_catalog.generate_series(1, 10000);
    FOREACH v_pile, v_cards IN ARRAY p_stacks LOOP
        OPEN v_pile SCROLL FOR SELECT * FROM pg_catalog.unnest(v_cards);
        v_piles := v_piles || v_pile::pg_catalog.text;
    END LOOP;
    v_piles := pg_catalog.set_config('pgrelay_flow.piles', v_piles, true) || pg_catalog.set_config('pgrelay_flow.drawn', '0', true);
    SET TRANSACTION READ ONLY;
    EXECUTE 'SELECT ' || p_function || '($1)' INTO c.arg USING p_input;
    -- Leaving by an exception ends READ ONLY, and closes the cursors.
    RAISE SQLSTATE 'P0004' USING MESSAGE = 'pgrelay_flow returns';
EXCEPTION WHEN OTHERS OR assert_failure THEN
    GET STACKED DIAGNOSTICS v_detail = PG_EXCEPTION_DETAIL, v_step = CONSTRAINT_NAME, v_frames = PG_EXCEPTION_CONTEXT;
    IF SQLSTATE = 'P0004' AND SQLERRM = 'pgrelay_flow suspends' THEN
        c := v_detail::pgrelay_flow._command;
        -- A frame besides those of _step(), the function and this one is a function that the workflow has called.
        IF v_frames LIKE '%PL/pgSQL%PL/pgSQL%PL/pgSQL%PL/pgSQL%_replay%' THEN
            c.doomed := CASE WHEN NOT pgrelay_flow._names_handler(v_frames) THEN false END;
        END IF;
    ELSIF SQLSTATE = 'P0004' AND SQLERRM = 'pgrelay_flow returns' THEN
        c.kind := 'return';
    ELSE
        c.kind := 'fail';
        c.sqlstate := SQLSTATE;
        c.error := SQLERRM;
        IF SQLSTATE IN ('42883', '3F000') AND pg_catalog.to_regprocedure(p_function || '(pg_catalog.jsonb)') IS NULL THEN
            c.error := SQLERRM || '. Create it, then call pgrelay_flow.retry().';
        ELSE
            c.n := coalesce(CASE SQLSTATE WHEN 'RF001' THEN pg_catalog.substring(v_step, '^[0-9]{1,4}$')::integer END, 0);
        END IF;
    END IF;
    RETURN c;
END $$;
