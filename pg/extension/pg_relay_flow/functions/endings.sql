-- How steps and runs end. The caller holds the run's row lock.

-- False if the step had ended already.
CREATE OR REPLACE FUNCTION pgrelay_flow._end_step(p_run bigint, p_step integer, p_status text, p_result jsonb, p_error text, p_attempts integer)
RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    UPDATE pgrelay_flow.steps
    SET status = p_status, result = p_result, error = CASE p_status WHEN 'error' THEN p_error END, attempts = attempts + p_attempts,
        finished_at = clock_timestamp(), sql = NULL, arg = NULL
    WHERE run_id = p_run AND n = p_step AND status = 'pending';
    RETURN FOUND;
END $$;

-- What an event's log status makes of its step. Any failure is a cancel while the run awaits one, and only then.
CREATE OR REPLACE FUNCTION pgrelay_flow._verdict(r pgrelay_flow.runs, p_status text) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN p_status = 'ok' THEN 'ok' WHEN r.cancel = 'due' THEN 'cancelled' ELSE 'error' END
$$;

CREATE OR REPLACE FUNCTION pgrelay_flow._cause(p_reply jsonb) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT coalesce(p_reply ->> 'detail', replace(p_reply ->> 'status', 'invalid', 'its channel was disabled or unregistered'))
        || coalesce(' (SQLSTATE ' || (p_reply ->> 'sqlstate') || ')', '')
$$;

CREATE OR REPLACE FUNCTION pgrelay_flow._last_serial(p_run bigint, p_step integer) RETURNS integer
LANGUAGE plpgsql SET enable_sort = off AS $$
BEGIN
    RETURN coalesce((SELECT serial FROM pgrelay_flow.items WHERE run_id = p_run AND step = p_step AND serial IS NOT NULL
                     ORDER BY serial DESC LIMIT 1), 0);
END $$;

-- Records a reply. True if that ends its step.
CREATE OR REPLACE FUNCTION pgrelay_flow._end_item(r pgrelay_flow.runs, p_reply jsonb) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    v_step   integer;
    v_serial integer;
BEGIN
    -- The other conditions are spelled so that only the primary key can serve.
    UPDATE pgrelay_flow.items
    SET serial = pgrelay_flow._last_serial(run_id, step) + 1, status = pgrelay_flow._verdict(r, p_reply ->> 'status'),
        attempts = (p_reply ->> 'attempts')::integer, result = nullif(p_reply -> 'result', 'null'),
        error = CASE WHEN p_reply ->> 'status' <> 'ok' THEN pgrelay_flow._cause(p_reply) END
    WHERE id = (p_reply ->> 'id')::bigint AND run_id - r.id = 0 AND status IS NULL
    RETURNING step, serial INTO v_step, v_serial;
    IF NOT EXISTS (SELECT FROM pgrelay_flow.steps WHERE run_id = r.id AND n = v_step AND goal = v_serial) THEN
        RETURN false;
    END IF;
    RETURN pgrelay_flow._sum_up(r, v_step);
END $$;

-- Ends a step whose items have all ended.
CREATE OR REPLACE FUNCTION pgrelay_flow._sum_up(r pgrelay_flow.runs, p_step integer) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    v_map boolean := (SELECT kind = 'map' FROM pgrelay_flow.steps WHERE run_id = r.id AND n = p_step);
    t     record;
BEGIN
    -- Past 256 MiB no jsonb could hold them, and the last reply could never be recorded.
    IF v_map AND (SELECT sum(octet_length(result::text)) > 67108864 FROM pgrelay_flow.items WHERE run_id = r.id AND step = p_step) THEN
        RETURN pgrelay_flow._end_step(r.id, p_step, pgrelay_flow._verdict(r, 'error'), NULL,
            'the results are too large; the limit is 64 MiB as text. Store them in a table, and return their keys.', 0);
    END IF;
    SELECT count(*) AS items, count(*) FILTER (WHERE status <> 'ok') AS failed, bool_or(status = 'cancelled') AS cancelled,
           coalesce(max(attempts), 0) AS attempts, coalesce(jsonb_agg(result ORDER BY place), '[]') AS results,
           min(place) FILTER (WHERE status <> 'ok') AS place, (array_agg(error ORDER BY place) FILTER (WHERE status <> 'ok'))[1] AS error
    INTO t FROM pgrelay_flow.items WHERE run_id = r.id AND step = p_step;
    RETURN pgrelay_flow._end_step(r.id, p_step, CASE WHEN t.cancelled THEN 'cancelled' WHEN t.failed > 0 THEN 'error' ELSE 'ok' END,
        CASE WHEN v_map THEN t.results ELSE nullif(t.results -> 0, 'null') END,
        CASE WHEN v_map THEN format('%s of %s items failed; the first is item %s: %s', t.failed, t.items, t.place, t.error) ELSE t.error END,
        t.attempts);
END $$;

-- Ends the sleeps that are due, and the waits that have a signal or are due. Only this decides between a signal and its
-- timeout. A signal that was sent too late is kept for a later wait. True if any has ended.
CREATE OR REPLACE FUNCTION pgrelay_flow._end_waits(r pgrelay_flow.runs) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    s       pgrelay_flow.steps;
    v_value jsonb;
    v_ended boolean := false;
BEGIN
    FOR s IN SELECT * FROM pgrelay_flow.steps WHERE run_id = r.id AND status = 'pending' AND kind IN ('sleep', 'wait_for') ORDER BY n LOOP
        DELETE FROM pgrelay_flow.signals WHERE s.kind = 'wait_for' AND ctid = (
            SELECT ctid FROM pgrelay_flow.signals
            WHERE event_key = r.event_key AND channel_key = r.channel_key AND signal = s.name COLLATE "C"
              AND (sent_at > greatest(s.due_at, s.started_at) AND s.due_at IS NOT NULL) IS NOT TRUE
            ORDER BY id LIMIT 1)
        RETURNING value INTO v_value;
        IF FOUND OR s.due_at <= clock_timestamp() THEN
            v_ended := pgrelay_flow._end_step(r.id, s.n, 'ok', v_value, NULL, 0);
            PERFORM pgrelay._withdraw(s.event_id, 'cancelled', NULL, 'the wait is over') WHERE s.event_id IS NOT NULL;
        END IF;
    END LOOP;
    RETURN v_ended;
END $$;

CREATE OR REPLACE FUNCTION pgrelay_flow._set_timers(r pgrelay_flow.runs) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE pgrelay_flow.steps SET event_id = pgrelay_flow._post(r, jsonb_build_object('timer', n), due_at)
    WHERE run_id = r.id AND status = 'pending' AND due_at IS NOT NULL AND event_id IS NULL;
END $$;

-- Answers the step that called this run, as an event would.
CREATE OR REPLACE FUNCTION pgrelay_flow._answer_parent(p_run bigint) RETURNS void
LANGUAGE sql AS $$
    SELECT pgrelay_flow._post(p, jsonb_build_object('id', r.id::text, 'status', r.status, 'result', r.result, 'detail', r.error, 'attempts', 1))
    FROM pgrelay_flow.runs r JOIN pgrelay_flow.runs p ON p.id = r.parent_id WHERE r.id = p_run
$$;

CREATE OR REPLACE FUNCTION pgrelay_flow._end_run(
    r pgrelay_flow.runs, p_status text, p_result jsonb, p_sqlstate text, p_error text, p_failed_step integer) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE pgrelay_flow.runs
    SET status = p_status, result = p_result, error = left(p_error, 2000), failed_step = p_failed_step, waiting_for = NULL,
        finished_at = clock_timestamp(), xact = NULL
    WHERE id = r.id;
    IF p_status = 'error' THEN
        -- For the history, and for the channel's on_failure.
        PERFORM pgrelay._withdraw(pgrelay_flow._post(r, jsonb_build_object('failed', true, 'key', r.key)), 'error', p_sqlstate, p_error);
    END IF;
    IF r.parent_id IS NOT NULL THEN
        PERFORM pgrelay_flow._answer_parent(r.id);
    END IF;
END $$;

-- For a pass that has returned or raised.
CREATE OR REPLACE FUNCTION pgrelay_flow._conclude(r pgrelay_flow.runs, c pgrelay_flow._command) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF c.sqlstate LIKE '40%' OR c.sqlstate = '55P03' THEN
        PERFORM pgrelay_flow._post(r, '{}', clock_timestamp() + random() * interval '1 s');
    ELSIF c.sqlstate IS NULL AND r.cancel IS NULL THEN
        PERFORM pgrelay_flow._end_run(r, 'ok', nullif(c.arg, 'null'), NULL, NULL, NULL);
    ELSIF c.sqlstate IS NULL OR c.sqlstate = 'RF002' AND r.cancel IS NOT NULL THEN
        -- A cancel that came after the last step has stopped nothing.
        PERFORM pgrelay_flow._end_run(r, CASE WHEN count(*) > 0 THEN 'cancelled' ELSE 'ok' END, nullif(c.arg, 'null'), NULL, NULL, NULL)
        FROM pgrelay_flow.steps WHERE run_id = r.id AND status = 'cancelled';
    ELSE
        PERFORM pgrelay_flow._end_run(r, 'error', NULL, c.sqlstate, c.error || CASE c.sqlstate
            WHEN '25006' THEN '. A workflow''s function is read-only: make the change in a step, with pgrelay_flow.run().' ELSE '' END, c.n);
    END IF;
END $$;
