-- Carrying out what a pass asks for. A channel's role calls these, so they reach only a run that _open() gave this transaction.

CREATE OR REPLACE FUNCTION pgrelay_flow._held(p_run bigint) RETURNS pgrelay_flow.runs
LANGUAGE plpgsql AS $$
DECLARE
    r pgrelay_flow.runs;
BEGIN
    SELECT * INTO STRICT r FROM pgrelay_flow.runs WHERE id = p_run AND xact = pg_current_xact_id();
    RETURN r;
END $$;

-- Records the success of a run step in its own event. Returns the deck for a pass, unless the run or the step had ended.
CREATE OR REPLACE FUNCTION pgrelay_flow._ran(p_run bigint, p_step integer, p_attempts integer, p_result jsonb, p_quick boolean)
RETURNS pgrelay_flow._deck
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_bitmapscan = off
SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    r pgrelay_flow.runs := pgrelay_flow._held(p_run);
BEGIN
    IF p_quick THEN
        PERFORM pgrelay_flow._note_quick(r.channel_key, pgrelay_flow._mark(name, sql))
        FROM pgrelay_flow.steps WHERE run_id = r.id AND n = p_step AND status = 'pending';
    END IF;
    RETURN CASE WHEN pgrelay_flow._end_step(r.id, p_step, 'ok', p_result, NULL, p_attempts) AND r.finished_at IS NULL
                THEN pgrelay_flow._read_deck(r) END;
END $$;

-- Queues a step's events, or begins the run that it calls. Items that succeeded before a retry are left out.
CREATE OR REPLACE FUNCTION pgrelay_flow._begin_items(r pgrelay_flow.runs, p_step integer, c pgrelay_flow._command) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    v_queues   boolean := c.kind NOT IN ('call', 'request');
    v_error    text := c.error;
    v_places   integer[] := '{1}';
    v_payloads text[];
    v_ids      bigint[];
BEGIN
    IF v_queues THEN
        DELETE FROM pgrelay_flow.items WHERE run_id = r.id AND step = p_step AND place > jsonb_array_length(c.arg);
        SELECT array_agg(place ORDER BY place), array_agg(c.arg ->> place - 1 ORDER BY place) INTO v_places, v_payloads
        FROM (SELECT generate_series(1, jsonb_array_length(c.arg))
              EXCEPT SELECT place FROM pgrelay_flow.items WHERE run_id = r.id AND step = p_step) missing (place);
    END IF;
    -- Checked apart from the writes: a batch with many subtransactions that write would slow the whole server.
    BEGIN
        IF v_queues THEN
            PERFORM pgrelay._open_channel(c.target, (SELECT p FROM unnest(v_payloads) p ORDER BY octet_length(p) DESC NULLS LAST LIMIT 1), NULL);
        ELSIF c.kind = 'call' THEN
            PERFORM pgrelay_flow._workflow(c.target, true);
        END IF;
    EXCEPTION WHEN undefined_object OR object_not_in_prerequisite_state OR insufficient_privilege OR program_limit_exceeded THEN
        v_error := SQLERRM;
    END;

    IF v_error IS NOT NULL THEN
        PERFORM pgrelay_flow._end_step(r.id, p_step, 'error', NULL, v_error, 0);
    ELSIF v_places IS NULL THEN
        PERFORM pgrelay_flow._sum_up(r, p_step);
    ELSE
        v_ids := CASE c.kind
            WHEN 'call' THEN ARRAY[pgrelay_flow._start(c.target, c.arg, NULL, r.id)]
            WHEN 'request' THEN ARRAY[c.arg::bigint]
            ELSE ARRAY(SELECT id FROM pgrelay.notify_many(c.target, v_payloads) id ORDER BY id) END;
        PERFORM pgrelay._adopt(v_ids, 'flow:' || r.name, r.event_key);
        UPDATE pgrelay_flow.steps SET goal = pgrelay_flow._last_serial(r.id, p_step) + cardinality(v_ids) WHERE run_id = r.id AND n = p_step;
        INSERT INTO pgrelay_flow.items (id, run_id, step, place) SELECT id, r.id, p_step, place FROM unnest(v_ids, v_places) i (id, place);
    END IF;
END $$;

-- The number of a new step, which may have a row that retry() left. NULL if the run has too many.
CREATE OR REPLACE FUNCTION pgrelay_flow._number(p_run bigint, c pgrelay_flow._command) RETURNS integer
LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT coalesce(min(n) FILTER (WHERE status = 'again' AND name = c.step AND c.kind <> 'wait_for'), nullif(coalesce(max(n), 0), 1000) + 1)
            FROM pgrelay_flow.steps WHERE run_id = p_run);
END $$;

-- For a request, which is sent before _obey() sees it.
CREATE OR REPLACE FUNCTION pgrelay_flow._may_begin(p_run bigint, c pgrelay_flow._command) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
BEGIN
    RETURN pgrelay_flow._is_free(pgrelay_flow._held(p_run), c) AND pgrelay_flow._number(p_run, c) IS NOT NULL;
END $$;

-- Without p_go the step is cancelled before it begins.
CREATE OR REPLACE FUNCTION pgrelay_flow._begin_step(r pgrelay_flow.runs, p_step integer, c pgrelay_flow._command, p_go boolean) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    s pgrelay_flow.steps;
BEGIN
    DELETE FROM pgrelay_flow.steps WHERE run_id = r.id AND n = p_step RETURNING * INTO s;
    IF s.kind <> c.kind THEN
        DELETE FROM pgrelay_flow.items WHERE run_id = r.id AND step = p_step;
    END IF;
    INSERT INTO pgrelay_flow.steps (run_id, n, name, kind, attempts, after_catch, undoes, due_at, sql, arg, event_id)
    VALUES (r.id, p_step, c.step, c.kind, coalesce(s.attempts, 0), coalesce(s.after_catch, c.after_catch),
            pgrelay_flow._undoes(r.id, c), CASE WHEN c.kind IN ('sleep', 'wait_for') THEN c.arg #>> '{}' END::timestamptz,
            CASE c.kind WHEN 'run' THEN c.target END, CASE c.kind WHEN 'run' THEN c.arg END,
            CASE WHEN p_go AND c.kind = 'run' THEN pgrelay_flow._post(r, jsonb_build_object('step', p_step)) END);
    IF NOT p_go THEN
        PERFORM pgrelay_flow._end_step(r.id, p_step, 'cancelled', NULL, NULL, 0);
    ELSIF c.kind IN ('sleep', 'wait_for') THEN
        PERFORM pgrelay_flow._end_waits(r), pgrelay_flow._set_timers(r);
    ELSIF c.kind <> 'run' THEN
        PERFORM pgrelay_flow._begin_items(r, p_step, c);
    END IF;
END $$;

-- Records the steps that were taken on the way, and carries out the command. Returns the deck if the function can
-- get further at once. Without p_go_on, another event sees to that.
CREATE OR REPLACE FUNCTION pgrelay_flow._obey(p_run bigint, p_taken pgrelay_flow._taken[], c pgrelay_flow._command, p_go_on boolean)
RETURNS pgrelay_flow._deck
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_bitmapscan = off
SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    r       pgrelay_flow.runs := pgrelay_flow._held(p_run);
    v_go    boolean;
    v_step  integer;
    v_state text;
    s       record;
BEGIN
    IF p_taken IS NOT NULL THEN
        INSERT INTO pgrelay_flow.steps (run_id, kind, status, attempts, n, name, after_catch, result, started_at, finished_at)
        SELECT r.id, 'run', 'ok', 1, t.* FROM unnest(p_taken) t;
    END IF;
    IF c.kind IN ('return', 'fail') THEN
        PERFORM pgrelay_flow._conclude(r, c);
        RETURN NULL;
    END IF;
    v_step := CASE c.kind WHEN 'wait' THEN c.n ELSE pgrelay_flow._number(r.id, c) END;
    IF v_step IS NULL THEN
        PERFORM pgrelay_flow._end_run(r, 'error', NULL, '54000',
            'the run has reached the limit of 1,000 steps. Use map() for many items, or have a step start a new run that goes on.', NULL);
        RETURN NULL;
    ELSIF c.kind <> 'wait' THEN
        v_go := CASE c.kind WHEN 'request' THEN c.arg IS NOT NULL ELSE pgrelay_flow._is_free(r, c) END;
        -- The cancel has yet to stop the run's branches, which no handler may overtake.
        IF NOT v_go AND r.cancel IS NULL THEN
            PERFORM pgrelay_flow._cancel_steps(r), pgrelay_flow._post(r, '{}');
            RETURN NULL;
        END IF;
        PERFORM pgrelay_flow._begin_step(r, v_step, c, v_go);
        IF c.kind = 'run' AND r.cancel IS NULL AND r.status = 'running' THEN
            RETURN NULL;
        END IF;
    END IF;
    SELECT name, kind, status INTO s FROM pgrelay_flow.steps WHERE run_id = r.id AND n = v_step;
    IF r.cancel = 'due' AND (c.kind <> 'wait' OR s.status = 'cancelled') THEN
        UPDATE pgrelay_flow.runs SET cancel = 'raised' WHERE id = r.id RETURNING * INTO r;
    END IF;
    IF c.kind = 'spawn' OR s.status <> 'pending' THEN
        PERFORM pgrelay_flow._post(r, '{}') WHERE NOT p_go_on;
        RETURN CASE WHEN p_go_on THEN pgrelay_flow._read_deck(r) END;
    END IF;
    v_state := CASE s.kind WHEN 'run' THEN 'running' ELSE 'waiting' END;
    UPDATE pgrelay_flow.runs SET status = v_state, waiting_for = CASE v_state WHEN 'waiting' THEN s.name END WHERE id = r.id;
    RETURN NULL;
END $$;
