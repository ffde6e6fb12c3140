-- The events of a workflow's own channel. They have their run's key, so they come one at a time. A payload is one of:
--
--     {"run"}   {"run", "start"}          make a pass; the first needs no look for waits that have ended
--     {"run", "step": n}                  carry out a run step
--     {"run", "timer": n}                 a sleep or a wait is due
--     {"run", "cancel"}   {"signal"}      cancel() or signal() was called
--     {"id", "status", "result", ...}     the reply of a step's event, or of a called run
--     {"lost": payload, "status", ...}    one of the above has ended without running
--     {"run", "failed", "key"}            never runs: it is the log row of a run's failure

CREATE OR REPLACE FUNCTION pgrelay_flow._post(r pgrelay_flow.runs, p_news jsonb, p_run_at timestamptz DEFAULT NULL) RETURNS bigint
LANGUAGE sql AS $$
    SELECT pgrelay._enqueue('flow:' || r.name, r.channel_key, false, (p_news || jsonb_build_object('run', r.id::text))::text, p_run_at, NULL, r.event_key)
$$;

-- The core's hook. A notice that is lost in turn, other than to a conflict or a cancel, stays a failure that can be replayed.
CREATE OR REPLACE FUNCTION pgrelay_flow._lost(p_log_ids bigint[]) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
    l      pgrelay.log;
    v_news jsonb;
BEGIN
    FOR l IN SELECT * FROM pgrelay.log WHERE id = ANY (p_log_ids) ORDER BY queue_id LOOP
        v_news := l.payload::jsonb;
        CONTINUE WHEN v_news ? 'lost' AND (l.sqlstate LIKE '40%' OR l.status = 'cancelled') IS NOT TRUE;
        PERFORM pgrelay._absorb(l);
        CONTINUE WHEN v_news ? 'failed' OR v_news ? 'timer' AND NOT EXISTS (
            SELECT FROM pgrelay_flow.steps s WHERE s.run_id = (v_news ->> 'run')::bigint AND s.event_id = l.first_id AND s.status = 'pending');
        PERFORM pgrelay._enqueue(l.channel, hashtextextended(lower(l.channel), 0), false, p_key => l.event_key, p_payload =>
            CASE WHEN v_news ? 'lost' THEN v_news ELSE jsonb_build_object(
                'lost', v_news, 'status', l.status, 'sqlstate', l.sqlstate, 'detail', l.detail, 'attempts', l.retry_count + 1) END::text);
    END LOOP;
END $$;

-- Records news other than a run step. True if the function may now get further.
CREATE OR REPLACE FUNCTION pgrelay_flow._hear(r pgrelay_flow.runs, p_news jsonb) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    IF p_news ? 'id' THEN
        RETURN pgrelay_flow._end_item(r, p_news);
    ELSIF p_news ? 'cancel' THEN
        PERFORM pgrelay_flow._cancel_steps(r) WHERE NOT pgrelay_flow._is_undoing(r.id);
    ELSIF p_news ? 'timer' THEN
        -- Its time has come even if the clock has since been set back.
        UPDATE pgrelay_flow.steps SET due_at = clock_timestamp()
        WHERE run_id = r.id AND n = (p_news ->> 'timer')::integer AND status = 'pending' AND due_at > clock_timestamp();
    END IF;
    RETURN pgrelay_flow._end_waits(r) OR NOT p_news ?| '{signal,timer}';
END $$;

-- Deals with a lost event, and makes no pass, since that may be what failed.
CREATE OR REPLACE FUNCTION pgrelay_flow._hear_of_loss(r pgrelay_flow.runs, p_notice jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    v_news jsonb := p_notice -> 'lost';
    v_step integer := v_news ->> 'step';
BEGIN
    -- Above READ COMMITTED our own tables cause conflicts, which must not count against a step.
    IF v_step IS NOT NULL AND p_notice ->> 'sqlstate' = '40001' AND NOT pgrelay._sees_commits() THEN
        UPDATE pgrelay_flow.steps SET event_id = pgrelay_flow._post(r, v_news, clock_timestamp() + random() * interval '1 s')
        WHERE run_id = r.id AND n = v_step AND status = 'pending';
    ELSIF v_step IS NOT NULL THEN
        PERFORM pgrelay_flow._end_step(r.id, v_step, pgrelay_flow._verdict(r, p_notice ->> 'status'), NULL,
                                       pgrelay_flow._cause(p_notice), (p_notice ->> 'attempts')::integer);
        PERFORM pgrelay_flow._post(r, '{}');
    ELSE
        -- A timer that was cancelled is not due. retry() sets it anew.
        UPDATE pgrelay_flow.steps SET event_id = NULL WHERE run_id = r.id AND n = (v_news ->> 'timer')::integer AND status = 'pending';
        PERFORM pgrelay_flow._hear(r, v_news - 'timer');
        IF p_notice ->> 'sqlstate' LIKE '40%'
            OR p_notice ->> 'status' = 'cancelled' AND NOT v_news ? 'cancel' AND EXISTS (SELECT FROM pgrelay_flow.cancels WHERE run_id = r.id)
        THEN
            PERFORM pgrelay_flow._post(r, '{}'), pgrelay_flow._set_timers(r);
        ELSIF r.finished_at IS NULL THEN
            PERFORM pgrelay_flow._end_run(r, 'error', NULL, p_notice ->> 'sqlstate',
                format('an event of channel "flow:%s" did not run: %s', r.name, pgrelay_flow._cause(p_notice)), NULL);
        END IF;
    END IF;
END $$;

-- Locks the run of the claimed event, records its news, and returns the deck if that calls for a pass. A run step is
-- returned instead, for the caller to carry out.
CREATE OR REPLACE FUNCTION pgrelay_flow._open(
    OUT deck pgrelay_flow._deck, OUT run bigint, OUT step integer, OUT attempts integer, OUT sql text, OUT arg jsonb)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_bitmapscan = off
SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    q      record;
    v_news jsonb;
    v_go   boolean;
    r      pgrelay_flow.runs;
BEGIN
    SELECT c.channel_key, c.event_key, c.payload, c.retry_count INTO q FROM pgrelay._claimed_event() c;
    IF NOT FOUND THEN
        PERFORM pgrelay._refuse('55000', 'a workflow is advanced only by the events of its channel', 'Begin a run with pgrelay_flow.start().');
    END IF;
    v_news := q.payload::jsonb;
    IF v_news ?| '{id,lost}' AND pgrelay._sees_commits() THEN
        -- Most replies of a map lead to no pass, and leave no new version of the row. At a stricter level only a new
        -- version tells the next transaction that its snapshot misses a reply.
        SELECT * INTO r FROM pgrelay_flow.runs WHERE event_key = q.event_key COLLATE "C" AND channel_key = q.channel_key FOR UPDATE;
    ELSE
        UPDATE pgrelay_flow.runs SET xact = pg_current_xact_id() WHERE event_key = q.event_key COLLATE "C" AND channel_key = q.channel_key
        RETURNING * INTO r;
    END IF;
    -- An event can outlive its run, whose key another may then take.
    IF r.id IS NULL OR coalesce(v_news -> 'lost', v_news) ->> 'run' <> r.id::text THEN
        RETURN;
    ELSIF v_news ? 'start' AND r.cancel IS NULL THEN
        v_go := r.finished_at IS NULL;
    ELSIF v_news ? 'step' THEN
        SELECT r.id, s.n, q.retry_count + 1, s.sql, s.arg INTO run, step, attempts, sql, arg
        FROM pgrelay_flow.steps s WHERE s.run_id = r.id AND s.n = (v_news ->> 'step')::integer AND s.status = 'pending';
    ELSIF v_news ? 'lost' THEN
        PERFORM pgrelay_flow._hear_of_loss(r, v_news);
    ELSE
        v_go := pgrelay_flow._hear(r, v_news) AND r.finished_at IS NULL;
        -- No handler overtakes a branch that has yet to stop.
        IF v_go AND (r.cancel = 'due' OR v_news ? 'cancel') THEN
            v_go := NOT EXISTS (SELECT FROM pgrelay_flow.steps WHERE run_id = r.id AND status = 'pending');
        END IF;
        IF v_go AND v_news ?| '{id,cancel}' THEN
            UPDATE pgrelay_flow.runs SET xact = pg_current_xact_id() WHERE id = r.id AND finished_at IS NULL RETURNING * INTO r;
            v_go := FOUND;
        END IF;
    END IF;
    IF v_go THEN
        deck := pgrelay_flow._read_deck(r);
    END IF;
END $$;
