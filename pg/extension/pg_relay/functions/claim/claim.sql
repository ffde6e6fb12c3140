-- Claiming events for a transaction. A claim marks its row as dispatched at once, so that the action, and the next
-- claim of a batch, see it as gone.

-- Returns a row for each id: the event if it was admitted, or else the reason.
CREATE OR REPLACE FUNCTION pgrelay._claim_all(p_ids bigint[], p_mode text, p_floor pgrelay._position, p_delivers text)
RETURNS SETOF pgrelay._claim LANGUAGE plpgsql AS $$
DECLARE
    v_now      timestamptz := clock_timestamp();
    v_admitted tid[];
    v_inputs   text[];
    v_refused  pgrelay._result[];
BEGIN
    SELECT admitted, inputs, refused INTO v_admitted, v_inputs, v_refused FROM pgrelay._admit(p_ids, p_mode, p_floor, p_delivers, v_now);
    IF v_admitted IS NOT NULL THEN
        RETURN QUERY
        WITH marked AS (
            UPDATE pgrelay.queue q SET dispatched_at = v_now FROM unnest(v_admitted, v_inputs) a (at, input) WHERE q.ctid = a.at
            RETURNING q.id, q.channel, a.input, q.payload, q.event_key, q.first_id, q.retry_count, q.place,
                      greatest(q.run_at, q.queued_at) AS due_at)
        SELECT id, NULL::text, NULL::bigint, channel, input, payload, event_key, first_id, retry_count, due_at, v_now
        FROM marked ORDER BY place, first_id;
    END IF;
    IF v_refused IS NOT NULL THEN
        RETURN QUERY
        SELECT r.id, r.status, r.log_id, CASE WHEN r.log_id IS NOT NULL THEN (SELECT q.channel FROM pgrelay.queue q WHERE q.id = r.id) END,
               NULL, NULL, NULL, NULL::bigint, NULL::integer, NULL::timestamptz, NULL::timestamptz
        FROM unnest(v_refused) r;
    END IF;
END $$;

-- Claims one event for a caller that delivers p_delivers, or runs statements if that is NULL.
CREATE OR REPLACE FUNCTION pgrelay._relay_claim(
    p_id bigint, p_mode text, p_floor pgrelay._position, p_delivers text, p_show boolean)
RETURNS pgrelay._claim LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    c pgrelay._claim;
BEGIN
    SELECT * INTO c FROM pgrelay._claim_all(ARRAY[p_id], p_mode, p_floor, p_delivers);
    IF p_show AND c.status IS NULL THEN
        PERFORM pgrelay._show_running(p_id, c.started_at);
    END IF;
    RETURN c;
END $$;

-- Claims up to p_limit of a channel's events for one transaction; an ordered channel's in the order given.
-- Ids that it does not return were not tried.
CREATE OR REPLACE FUNCTION pgrelay._relay_claim_batch(
    p_channel_key bigint, p_ids bigint[], p_limit integer, p_mode text, p_floor pgrelay._position, p_delivers text)
RETURNS SETOF pgrelay._claim LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    v_next  integer := 1;
    v_step  integer := 1;
    v_count integer := 0;
    v_bytes bigint := 0;
    v_first bigint;
    v_full  boolean := false;
    c       pgrelay._claim;
BEGIN
    -- The profile may have moved to leases since the caller read it.
    IF p_delivers = 'notify' AND (SELECT pgrelay._in_flight(action_type, channel) FROM pgrelay.actions WHERE channel_key = p_channel_key) > 0 THEN
        c.status := 'skipped';
        FOR v_at IN 1..cardinality(p_ids) LOOP
            c.id := p_ids[v_at];
            RETURN NEXT c;
        END LOOP;
        RETURN;
    END IF;
    -- Large events are counted as they come.
    IF NOT EXISTS (SELECT FROM pgrelay.queue WHERE id = ANY (p_ids) AND pgrelay._size(payload, event_key) > 16384) THEN
        v_step := p_limit;
    END IF;
    WHILE v_next <= cardinality(p_ids) AND v_count < p_limit AND v_bytes <= 16777216 AND NOT v_full LOOP
        v_step := least(v_step, p_limit - v_count);
        FOR c IN SELECT * FROM pgrelay._claim_all(p_ids[v_next:v_next + v_step - 1], p_mode, p_floor, p_delivers) LOOP
            RETURN NEXT c;
            IF c.status IS NULL THEN
                v_count := v_count + 1;
                v_bytes := v_bytes + pgrelay._size(c.payload, c.event_key);
                v_first := coalesce(v_first, c.id);
            ELSIF c.status = 'throttled' THEN
                v_full := true;
            END IF;
        END LOOP;
        v_next := v_next + v_step;
    END LOOP;
    -- One event stands for the batch: the server has room for only so many locks.
    PERFORM pgrelay._show_running(v_first, clock_timestamp());
END $$;

-- Gives claimed events back, untouched, while the rest of their batch commits.
CREATE OR REPLACE FUNCTION pgrelay._relay_release(p_ids bigint[]) RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
    UPDATE pgrelay.queue q SET dispatched_at = NULL
    WHERE q.id = ANY (p_ids) AND NOT EXISTS (SELECT FROM pgrelay.log l WHERE l.queue_id = q.id)
$$;
