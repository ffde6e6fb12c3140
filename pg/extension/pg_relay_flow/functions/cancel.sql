-- Cancelling a run. cancel() only leaves a row, which holds back new steps, and an event. That event, or a step that is held back,
-- stops the run's steps and makes runs.cancel 'due'. The next step that the function begins or waits for makes it 'raised', and
-- raises RF002. A handler that undoes a failure is left alone, and the row stays in force in case it was no such handler.

CREATE OR REPLACE FUNCTION pgrelay_flow.cancel(p_run bigint) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    r pgrelay_flow.runs;
BEGIN
    SELECT * INTO r FROM pgrelay_flow.runs WHERE id = p_run AND finished_at IS NULL;
    IF r.id IS NULL THEN
        RETURN false;
    ELSIF NOT EXISTS (SELECT FROM pgrelay.actions WHERE channel_key = r.channel_key AND action_type = 'pg_relay.flow') THEN
        -- Its workflow is gone, so no handler can run.
        SELECT * INTO r FROM pgrelay_flow.runs WHERE id = p_run FOR UPDATE;
        PERFORM pgrelay_flow._cancel_steps(r);
        PERFORM pgrelay_flow._end_run(t, 'cancelled', NULL, NULL, NULL, NULL) FROM pgrelay_flow.runs t WHERE id = p_run AND finished_at IS NULL;
        RETURN true;
    END IF;
    -- A second cancel would stop the handler's steps.
    INSERT INTO pgrelay_flow.cancels VALUES (p_run) ON CONFLICT DO NOTHING;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    PERFORM pgrelay_flow._post(r, '{"cancel": true}');
    -- A run step is ahead of that event in the run's line.
    PERFORM pgrelay.cancel(event_id) FROM pgrelay_flow.steps WHERE run_id = p_run AND status = 'pending' AND kind = 'run' AND NOT undoes;
    -- So is one that shares the transaction of other news.
    PERFORM pgrelay.cancel(e.id) FROM pgrelay.running() e
    WHERE CASE WHEN e.channel = 'flow:' || r.name AND e.running_for > '50 ms' THEN NOT e.payload::jsonb ?| '{step,lost,cancel}' END
      AND (SELECT q.event_key FROM pgrelay.queue q WHERE q.id = e.id) = r.event_key COLLATE "C";
    RETURN true;
END $$;

-- Sleeps and waits end at once. The other steps end when their events or runs have, so no handler overtakes them.
CREATE OR REPLACE FUNCTION pgrelay_flow._cancel_steps(r pgrelay_flow.runs) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    s pgrelay_flow.steps;
BEGIN
    IF r.cancel IS NOT NULL OR r.finished_at IS NOT NULL AND r.error IS NULL THEN
        RETURN;
    ELSIF r.finished_at IS NULL AND NOT EXISTS (SELECT FROM pgrelay_flow.steps WHERE run_id = r.id) THEN
        PERFORM pgrelay_flow._end_run(r, 'cancelled', NULL, NULL, NULL, NULL);
    END IF;
    UPDATE pgrelay_flow.runs SET cancel = 'due' WHERE id = r.id;
    FOR s IN SELECT * FROM pgrelay_flow.steps WHERE run_id = r.id AND status = 'pending' LOOP
        IF s.kind = 'call' THEN
            PERFORM pgrelay_flow.cancel(id) FROM pgrelay_flow.items WHERE run_id = r.id AND step = s.n;
        ELSIF s.goal IS NOT NULL THEN
            PERFORM pgrelay._cancel(ARRAY(
                SELECT pgrelay._pending_in_chain(id) FROM pgrelay_flow.items WHERE run_id = r.id AND step = s.n AND serial IS NULL));
        ELSE
            PERFORM pgrelay_flow._end_step(r.id, s.n, 'cancelled', NULL, NULL, 0);
            PERFORM pgrelay._withdraw(s.event_id, 'cancelled', NULL, 'the run was cancelled') WHERE s.kind <> 'run' AND s.event_id IS NOT NULL;
        END IF;
    END LOOP;
END $$;

-- Whether the run's latest step belongs to a handler that will go on to raise.
CREATE OR REPLACE FUNCTION pgrelay_flow._is_undoing(p_run bigint) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT undoes FROM pgrelay_flow.steps WHERE run_id = p_run ORDER BY n DESC LIMIT 1) IS TRUE;
END $$;

-- Whether the step's rehearsal has ended in an error, as have those of all steps since an exception was caught.
CREATE OR REPLACE FUNCTION pgrelay_flow._undoes(p_run bigint, c pgrelay_flow._command) RETURNS boolean
LANGUAGE sql AS $$ SELECT c.doomed IS TRUE AND (c.after_catch OR pgrelay_flow._is_undoing(p_run)) $$;

-- Whether no cancel is in the step's way.
CREATE OR REPLACE FUNCTION pgrelay_flow._is_free(r pgrelay_flow.runs, c pgrelay_flow._command) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM pgrelay_flow.cancels WHERE run_id = r.id AND r.cancel IS DISTINCT FROM 'raised';
    RETURN NOT FOUND OR pgrelay_flow._undoes(r.id, c);
END $$;
