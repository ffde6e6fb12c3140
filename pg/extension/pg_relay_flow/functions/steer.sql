-- Retrying and hastening a run.

CREATE OR REPLACE FUNCTION pgrelay_flow._retry(p_run bigint) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    r       pgrelay_flow.runs;
    s       pgrelay_flow.steps;
    v_later text;
    v_child pgrelay_flow.runs;
BEGIN
    SELECT * INTO r FROM pgrelay_flow.runs WHERE id = p_run AND status = 'error' FOR UPDATE;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    PERFORM pgrelay_flow._workflow(r.name, true);
    SELECT * INTO s FROM pgrelay_flow.steps WHERE run_id = r.id AND n = r.failed_step AND status = 'error';
    -- When the function's own error was raised is not known, so any step after a caught exception counts.
    SELECT name INTO v_later FROM pgrelay_flow.steps
    WHERE run_id = r.id AND after_catch AND r.failed_step IS NOT NULL AND (s.n IS NULL OR n > s.n AND started_at >= s.finished_at)
    ORDER BY n DESC LIMIT 1;
    IF FOUND THEN
        PERFORM pgrelay._refuse('55000',
            format('run %s cannot be retried: step "%s" began after a failure was caught, and may have undone earlier steps', r.id, v_later),
            'Start a new run, with another key.');
    ELSIF r.failed_step = 0 THEN
        -- A handler may have raised its own error in place of a step's.
        SELECT * INTO s FROM pgrelay_flow.steps WHERE run_id = r.id AND status = 'error' ORDER BY n DESC LIMIT 1;
    END IF;

    SELECT c.* INTO v_child FROM pgrelay_flow.items i JOIN pgrelay_flow.runs c USING (id)
    WHERE s.kind = 'call' AND i.run_id = r.id AND i.step = s.n;
    -- A new run would repeat the steps that the called one has taken.
    IF v_child.status = 'cancelled' AND EXISTS (SELECT FROM pgrelay_flow.steps WHERE run_id = v_child.id) THEN
        PERFORM pgrelay._refuse('55000',
            format('run %s cannot be retried: step "%s" called run %s, which was cancelled after it had begun steps', r.id, s.name, v_child.id),
            'Start a new run, with another key.');
    ELSIF v_child.status <> 'cancelled' THEN
        -- One that was cancelled and then failed may have been retried by itself.
        PERFORM pgrelay_flow._retry(v_child.id);
        PERFORM pgrelay_flow._answer_parent(v_child.id) WHERE v_child.status = 'ok';
        PERFORM pgrelay_flow.cancel(v_child.id) WHERE r.cancel = 'due';
        UPDATE pgrelay_flow.items SET serial = NULL, status = NULL WHERE id = v_child.id;
        UPDATE pgrelay_flow.steps SET status = 'pending', goal = 1, result = NULL, error = NULL, finished_at = NULL WHERE run_id = r.id AND n = s.n;
    ELSE
        DELETE FROM pgrelay_flow.items WHERE run_id = r.id AND step = s.n AND status <> 'ok';
        UPDATE pgrelay_flow.steps SET status = 'again' WHERE run_id = r.id AND n = s.n;
    END IF;
    UPDATE pgrelay_flow.runs SET status = 'running', error = NULL, failed_step = NULL, finished_at = NULL WHERE id = r.id;
    PERFORM pgrelay_flow._post(r, '{}'), pgrelay_flow._set_timers(r);
    RETURN true;
END $$;

CREATE OR REPLACE FUNCTION pgrelay_flow.retry(p_run bigint) RETURNS boolean
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
    SELECT pgrelay._refuse('55000', format('run %s cannot be retried by itself: run %s called it, and has heard of its failure', id, parent_id),
                           format('Call pgrelay_flow.retry(%s), which retries both.', parent_id))
    FROM pgrelay_flow.runs WHERE id = p_run AND status = 'error' AND parent_id IS NOT NULL
      AND NOT EXISTS (SELECT FROM pgrelay_flow.cancels WHERE run_id = p_run);  -- otherwise only its handler is left
    SELECT pgrelay_flow._retry(p_run);
$$;

-- Ends the run's sleep, or times its wait out, now. False if it has neither.
CREATE OR REPLACE FUNCTION pgrelay_flow.hasten(p_run bigint) RETURNS boolean
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
    SELECT count(pgrelay_flow._post(r, jsonb_build_object('timer', s.n))) > 0
    FROM pgrelay_flow.runs r JOIN pgrelay_flow.steps s ON s.run_id = r.id
    WHERE r.id = p_run AND r.finished_at IS NULL AND s.status = 'pending' AND s.due_at IS NOT NULL
$$;
