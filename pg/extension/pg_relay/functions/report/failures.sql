-- Failures that nobody has dealt with, and events that wait to be tried again. Each channel is read by itself through
-- log_failures, so that nothing which happens elsewhere can crowd its trouble out.

-- The channels that have logged a retry or else a final failure. One index probe each.
CREATE OR REPLACE FUNCTION pgrelay._troubled_channels(p_retries boolean) RETURNS SETOF text
LANGUAGE sql STABLE AS $$
    WITH RECURSIVE found (channel) AS (
        SELECT '' COLLATE "default"
        UNION ALL
        SELECT n.channel FROM found f, LATERAL (
            SELECT l.channel FROM pgrelay.log l
            WHERE l.status NOT IN ('ok', 'cancelled', 'expired') AND (l.status = 'retry_scheduled')::integer = p_retries::integer
              AND l.channel COLLATE "C" > f.channel
            ORDER BY l.channel COLLATE "C" LIMIT 1) n)
    SELECT channel FROM found WHERE channel <> ''
$$;

-- A channel's latest retries or final failures. Only log_failures has this order.
CREATE OR REPLACE FUNCTION pgrelay._latest_trouble(p_retries boolean, p_channel text, p_since timestamptz, p_limit bigint)
RETURNS TABLE (id bigint, actioned_at timestamptz, error text) LANGUAGE sql STABLE AS $$
    SELECT l.id, l.actioned_at, CASE WHEN p_retries THEN l.error END FROM pgrelay.log l
    WHERE l.status NOT IN ('ok', 'cancelled', 'expired') AND (l.status = 'retry_scheduled')::integer = p_retries::integer
      AND l.channel COLLATE "C" = p_channel
      AND l.actioned_at >= p_since
    ORDER BY l.actioned_at DESC, l.id DESC LIMIT p_limit
$$;

-- Of a channel's latest p_cap final failures: how many were seen, and those that are neither replayed nor dismissed.
CREATE OR REPLACE FUNCTION pgrelay._open_failures(p_channel text, p_since timestamptz, p_cap bigint)
RETURNS TABLE (seen bigint, all_recent boolean, failures bigint, recent bigint, first_at timestamptz,
               last_at timestamptz, last_id bigint, last_status text, last_cause text)
LANGUAGE sql STABLE AS $$
    SELECT n.seen, n.all_recent, n.failures, n.recent, n.first_at, l.*
    FROM (SELECT count(*) AS seen, bool_and(w.recent) AS all_recent,
                 count(*) FILTER (WHERE w.open) AS failures, count(*) FILTER (WHERE w.open AND w.recent) AS recent,
                 min(w.actioned_at) FILTER (WHERE w.open) AS first_at, (array_agg(w.id) FILTER (WHERE w.open))[1] AS log_id
          FROM (SELECT t.id, t.actioned_at, t.actioned_at >= (SELECT now() - interval '5 minutes') AS recent,
                       NOT EXISTS (SELECT FROM pgrelay.dismissals d WHERE d.log_id = t.id OFFSET 0)
                       AND NOT EXISTS (SELECT FROM pgrelay.replays r WHERE r.log_id = t.id OFFSET 0) AS open
                FROM pgrelay._latest_trouble(false, p_channel, p_since, p_cap) t OFFSET 0) w) n
    LEFT JOIN LATERAL (
        SELECT l.actioned_at, l.queue_id, l.status, left(coalesce(l.detail, l.error, l.status), 300)
        FROM pgrelay.log l WHERE l.id = n.log_id OFFSET 0) l ON true
$$;

-- Per channel: the final failures and invalid events that are neither replayed nor dismissed, the latest of them, and
-- how many are of the last five minutes. One query reads 10 rows of each channel. A channel with more may read half of
-- what is left of 40,000; capped is true if it has more still. From 2,000 channels to 10,000, both numbers fall to a fifth.
CREATE OR REPLACE FUNCTION pgrelay.report_failures(p_since timestamptz DEFAULT NULL)
RETURNS TABLE (channel text, failures bigint, capped boolean, first_at timestamptz, last_at timestamptz,
               last_id bigint, last_status text, last_cause text, recent bigint, recent_capped boolean)
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off
SET enable_incremental_sort = off SET enable_memoize = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    v_since    timestamptz := coalesce(p_since, '-infinity');
    v_channels text[] := ARRAY(SELECT pgrelay._troubled_channels(false));
    v_floor    bigint := greatest(2, 20000 / greatest(2000, cardinality(v_channels)));
    v_budget   bigint := 4000 * v_floor;
    v_cap      bigint;
    v_read     bigint;
    v_fresh    boolean;
BEGIN
    FOR channel, v_read, v_fresh, failures, recent, first_at, last_at, last_id, last_status, last_cause IN
        SELECT * FROM unnest(v_channels) c, pgrelay._open_failures(c, v_since, v_floor)
    LOOP
        -- Old failures leave a quarter of the budget to the channels that are failing now.
        v_cap := greatest(v_floor, CASE WHEN v_fresh THEN v_budget / 2 ELSE least(v_budget / 2, v_budget - 1000 * v_floor) END);
        IF v_read = v_floor AND v_cap > v_floor THEN
            SELECT * INTO v_read, v_fresh, failures, recent, first_at, last_at, last_id, last_status, last_cause
            FROM pgrelay._open_failures(channel, v_since, v_cap);
            v_budget := v_budget - greatest(v_read, 20);  -- what a query of its own costs
        END IF;
        CONTINUE WHEN failures = 0;
        capped := v_read = v_cap;
        recent_capped := capped AND v_fresh;
        RETURN NEXT;
    END LOOP;
END $$;

-- Of a channel's latest p_cap retries: how many were seen, how many are pending, and of the one that delays its event
-- most, that delay, its log row and its queue row.
CREATE OR REPLACE FUNCTION pgrelay._pending_retries(p_channel text, p_cap bigint)
RETURNS TABLE (seen bigint, retries bigint, worst bigint[]) LANGUAGE sql STABLE AS $$
    SELECT count(*), count(q.id),
           max(ARRAY[pgrelay._ms(t.actioned_at, least(q.run_at, '9999-01-01Z'))::bigint / 1000 * q.retry_count, t.id, q.id])
               FILTER (WHERE q.id IS NOT NULL)
    FROM pgrelay._latest_trouble(true, p_channel, '-infinity', p_cap) t
    LEFT JOIN LATERAL (
        SELECT p.id, p.run_at, p.retry_count FROM pgrelay.queue p
        WHERE p.id = CASE WHEN t.error ~ '^retry_id=[0-9]+$' THEN substr(t.error, 10)::bigint END
          AND pgrelay._is_pending(p.dispatched_at) OFFSET 0) q ON true
$$;

-- The channels that may have a retry pending. The log remembers far more of them than the queue, unless that is full of retries.
CREATE OR REPLACE FUNCTION pgrelay._retrying_channels() RETURNS SETOF text
LANGUAGE sql STABLE AS $$
    WITH later AS MATERIALIZED (SELECT q.channel, q.dispatched_at FROM pgrelay.queue q WHERE q.first_id <> q.id ORDER BY q.first_id LIMIT 5000)
    SELECT channel FROM later WHERE dispatched_at IS NULL AND (SELECT count(*) < 5000 FROM later) GROUP BY channel
    UNION ALL
    SELECT * FROM pgrelay._troubled_channels(true) WHERE (SELECT count(*) = 5000 FROM later)
$$;

-- Per channel: the retries that are pending, and the one that delays its event most. failing_since is that event's
-- first failure since it was queued or replayed. One query reads 3 rows of each channel. A channel with more may read
-- a tenth of what is left of 10,000.
CREATE OR REPLACE FUNCTION pgrelay.report_retries()
RETURNS TABLE (channel text, retries bigint, capped boolean, retry_id bigint, retry_at timestamptz, attempts integer,
               failing_since timestamptz, cause text)
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off
SET enable_incremental_sort = off SET enable_memoize = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    v_budget bigint := 10000;
    v_cap    bigint;
    v_read   bigint;
    v_worst  bigint[];
    v_chain  bigint;
BEGIN
    FOR channel, v_read, retries, v_worst IN
        SELECT * FROM (SELECT c FROM pgrelay._retrying_channels() c ORDER BY c COLLATE "C") s, pgrelay._pending_retries(c, 3)
    LOOP
        v_cap := greatest(3, v_budget / 10);
        IF v_read = 3 AND v_cap > 3 THEN
            SELECT * INTO v_read, retries, v_worst FROM pgrelay._pending_retries(channel, v_cap);
            v_budget := v_budget - v_read;
        END IF;
        CONTINUE WHEN retries = 0;
        capped := v_read = v_cap;
        SELECT q.id, q.run_at, q.retry_count, q.first_id INTO retry_id, retry_at, attempts, v_chain FROM pgrelay.queue q WHERE q.id = v_worst[3];
        SELECT l.actioned_at, left(coalesce(l.detail, l.sqlstate, l.status), 300) INTO failing_since, cause
        FROM pgrelay.log l WHERE l.id = v_worst[2];
        IF attempts > 1 THEN
            SELECT coalesce(max(a.actioned_at), failing_since) INTO failing_since
            FROM (SELECT l.actioned_at FROM pgrelay.log l WHERE l.queue_id = v_chain
                  UNION ALL
                  SELECT l.actioned_at FROM pgrelay.log l WHERE l.first_id = v_chain AND l.first_id <> l.queue_id AND l.retry_count = 0) a;
        END IF;
        RETURN NEXT;
    END LOOP;
END $$;

-- How many failures replay(p_channel, p_since) would queue, and how many older ones it would leave. Each count stops at 50,000.
CREATE OR REPLACE FUNCTION pgrelay.report_replayable(p_channel text, p_since timestamptz DEFAULT NULL)
RETURNS TABLE (failures bigint, failures_capped boolean, older bigint, older_capped boolean)
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_custom_plan SET jit = off AS $$
DECLARE
    v_channel text := lower((pgrelay._channel(p_channel)).channel);
    v_cap     integer := 50000;
BEGIN
    SELECT count(*), count(*) = v_cap INTO failures, failures_capped
    FROM (SELECT FROM pgrelay._unreplayed(v_channel, p_since, NULL) LIMIT v_cap) l;
    SELECT count(*), count(*) = v_cap INTO older, older_capped
    FROM (SELECT FROM pgrelay._unreplayed(v_channel, NULL, NULL) u WHERE u.actioned_at < p_since LIMIT v_cap) l;
    RETURN NEXT;
END $$;
