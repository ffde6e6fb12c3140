-- One pass of a workflow's function: read-only, from the top, until it returns, fails or needs a step that has not ended.
-- It suspends by raising P0004 (assert_failure), which passes through WHEN OTHERS, with a command in the detail.
--
-- A handler in the function rolls back every setting made in its block, but not the position of a cursor. So each step's
-- stored outcome, its card, is dealt as a cursor, and a card that is drawn stays drawn. Another cursor counts the draws;
-- where a setting that counts them too has fallen behind, an exception was caught.

-- The cursor of a step or, since they have names of their own, of all the waits for a signal.
CREATE OR REPLACE FUNCTION pgrelay_flow._pile(p_kind text, p_name text) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT '<' || pg_catalog.hashtextextended(p_name COLLATE "C", (p_kind = 'wait_for')::integer)::pg_catalog.text || '>'
$$;

-- A step must not share a transaction if it would escape a cancel or the channel's rate limit, or if it could not simply be
-- added: because retry() has left a row for it, or because the limit of steps is near.
CREATE OR REPLACE FUNCTION pgrelay_flow._read_deck(p_run bigint) RETURNS pgrelay_flow._deck
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    d pgrelay_flow._deck;
    s record;
BEGIN
    SELECT r.input, NULL, EXISTS (SELECT FROM pgrelay_flow.steps WHERE run_id = p_run)::integer,
           (SELECT a.channel_key FROM pgrelay.actions a WHERE a.channel_key = r.channel_key AND a.rate_limit IS NULL AND r.cancel IS NULL)
    INTO STRICT d FROM pgrelay_flow.runs r WHERE r.id = p_run AND r.xact = pg_current_xact_id();
    IF d.last = 0 THEN
        RETURN d;
    END IF;
    FOR s IN
        SELECT pgrelay_flow._pile(kind, name) AS pile, max(n) AS last, bool_or(status = 'again' OR n > 980) AS bars_sharing,
               array_agg(ROW(n, status, result, error)::pgrelay_flow._card ORDER BY n) FILTER (WHERE status <> 'again') AS cards
        FROM pgrelay_flow.steps WHERE run_id = p_run GROUP BY 1
    LOOP
        d.last := greatest(d.last, s.last);
        IF s.bars_sharing THEN
            d.shares_key := NULL;
        END IF;
        IF s.cards IS NOT NULL THEN
            d.stacks := d.stacks || ROW(s.pile, s.cards)::pgrelay_flow._stack;
        END IF;
    END LOOP;
    RETURN d;
END $$;

-- The cursors go with the caller's subtransaction.
CREATE OR REPLACE FUNCTION pgrelay_flow._deal(p_stacks pgrelay_flow._stack[]) RETURNS boolean
LANGUAGE plpgsql SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    v_piles pg_catalog.text := '<>';
    v_pile  refcursor := 'pgrelay_flow.draws';
    v_cards pgrelay_flow._card[];
BEGIN
    OPEN v_pile FOR SELECT pg_catalog.generate_series(1, 2147483647);
    FOREACH v_pile, v_cards IN ARRAY coalesce(p_stacks, '{}') LOOP
        OPEN v_pile SCROLL FOR SELECT * FROM pg_catalog.unnest(v_cards);
        v_piles := v_piles || v_pile::pg_catalog.text;
    END LOOP;
    RETURN pg_catalog.set_config('pgrelay_flow.piles', v_piles, true) <> pg_catalog.set_config('pgrelay_flow.drawn', '0', true);
END $$;

-- Fails the run for a mistake in its code. No handler sees it, so nothing is undone, and the run can be retried.
CREATE OR REPLACE FUNCTION pgrelay_flow._stop(p_sqlstate text, p_message text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    RAISE SQLSTATE 'P0004' USING MESSAGE = 'pgrelay_flow suspends',
        DETAIL = pg_catalog.jsonb_build_object('kind', 'fail', 'sqlstate', p_sqlstate, 'error', p_message);
END $$;

-- A step's card. For one that has not begun, status is NULL and n is 1 if an exception was caught since the last draw.
CREATE OR REPLACE FUNCTION pgrelay_flow._draw(p_kind text, p_name text) RETURNS pgrelay_flow._card
LANGUAGE plpgsql AS $$
DECLARE
    v_pile   refcursor := 'pgrelay_flow.draws';
    v_drawn  integer;
    v_caught boolean;
    c        pgrelay_flow._card;
BEGIN
    IF coalesce(pg_catalog.current_setting('pgrelay_flow.drawn', true), '') = '' THEN
        RAISE EXCEPTION 'pgrelay_flow.%() was called outside a workflow', p_kind USING ERRCODE = 'object_not_in_prerequisite_state',
            HINT = 'Call it from a function named in pgrelay_flow.define(), not from a step, and begin a run with pgrelay_flow.start().';
    END IF;
    FETCH v_pile INTO v_drawn;
    v_caught := pg_catalog.current_setting('pgrelay_flow.drawn')::integer + 1
                < pg_catalog.set_config('pgrelay_flow.drawn', v_drawn::pg_catalog.text, true)::integer;
    v_pile := pgrelay_flow._pile(p_kind, p_name);
    IF v_drawn > 10000 THEN
        PERFORM pgrelay_flow._stop('54000', 'the function calls step functions more than 10,000 times in one pass. Give its loop an end.');
    ELSIF pg_catalog.strpos(pg_catalog.current_setting('pgrelay_flow.piles'), v_pile::pg_catalog.text) > 0 THEN
        IF p_kind = 'await' THEN
            FETCH FIRST FROM v_pile INTO c;
        ELSE
            FETCH v_pile INTO c;
        END IF;
        IF FOUND THEN
            RETURN c;
        ELSIF p_kind <> 'wait_for' THEN
            PERFORM pgrelay_flow._stop('42710', pg_catalog.format(
                'the step name "%s" is used twice. Give each step a name of its own; in a loop, add the counter to it.', p_name));
        END IF;
    ELSIF coalesce(pg_catalog.length(p_name), 0) NOT BETWEEN 1 AND 200 THEN
        PERFORM pgrelay_flow._stop('22023', pg_catalog.format('%s() was given a name of %s characters. Give one of 1 to 200.',
                                                              p_kind, coalesce(pg_catalog.length(p_name), 0)));
    END IF;
    c.n := v_caught::integer;
    RETURN c;
END $$;

-- For a step that has no result: raises its failure, or suspends the function to begin the step or to wait for it.
CREATE OR REPLACE FUNCTION pgrelay_flow._ask(c pgrelay_flow._card, p_kind text, p_name text, p_arguments jsonb) RETURNS jsonb
LANGUAGE plpgsql AS $$
BEGIN
    IF c.status = 'error' THEN
        RAISE EXCEPTION 'step "%" failed: %', p_name, c.error
            USING ERRCODE = 'RF001', DETAIL = coalesce(c.result, 'null'), COLUMN = p_name, CONSTRAINT = c.n;
    ELSIF c.status = 'cancelled' THEN
        RAISE EXCEPTION 'the run was cancelled at step "%"', p_name USING ERRCODE = 'RF002', COLUMN = p_name;
    ELSIF c.status IS NULL AND pg_catalog.current_setting('pgrelay_flow.rehearsing', true) <> '' THEN
        IF pgrelay_flow._pretend(p_name) THEN
            RETURN NULL;
        END IF;
    END IF;
    IF c.status IS NULL AND p_kind = 'await' THEN
        PERFORM pgrelay_flow._stop('42704', pg_catalog.format('await() found no step "%s". Begin it with pgrelay_flow.spawn() first.', p_name));
    END IF;
    RAISE SQLSTATE 'P0004' USING MESSAGE = 'pgrelay_flow suspends', DETAIL = CASE
        WHEN c.status IS NULL THEN p_arguments || pg_catalog.jsonb_build_object('kind', p_kind, 'step', p_name, 'after_catch', c.n = 1)
        ELSE pg_catalog.jsonb_build_object('kind', 'wait', 'n', c.n) END;
END $$;

-- Returns the function's command: a step to begin, or one of the kinds 'wait', 'return' and 'fail'.
CREATE OR REPLACE FUNCTION pgrelay_flow._replay(d pgrelay_flow._deck, p_function text) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    v_dealt  boolean;
    v_value  pg_catalog.jsonb;
    v_detail pg_catalog.text;
    v_step   pg_catalog.text;
BEGIN
    v_dealt := pgrelay_flow._deal(d.stacks);
    SET TRANSACTION READ ONLY;
    EXECUTE 'SELECT ' || p_function || '($1)' INTO v_value USING d.input;
    -- Leaving by an exception ends READ ONLY, and closes the cursors.
    RAISE SQLSTATE 'P0004' USING MESSAGE = 'pgrelay_flow returns';
EXCEPTION WHEN OTHERS OR assert_failure THEN
    GET STACKED DIAGNOSTICS v_detail = PG_EXCEPTION_DETAIL, v_step = CONSTRAINT_NAME;
    RETURN CASE SQLSTATE || SQLERRM
        WHEN 'P0004pgrelay_flow suspends' THEN v_detail::pg_catalog.jsonb
        WHEN 'P0004pgrelay_flow returns' THEN pg_catalog.jsonb_build_object('kind', 'return', 'result', v_value)
        ELSE pg_catalog.jsonb_build_object('kind', 'fail', 'sqlstate', SQLSTATE, 'error', SQLERRM, 'n', v_step) END;
END $$;
