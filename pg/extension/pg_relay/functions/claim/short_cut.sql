-- The short cut for the common case: a lone SQL event that is plainly due, and succeeds. It claims in one statement,
-- with the channel's settings read once for all the events of a call, and logs in another. So does a batch of such events.
-- Whatever it is unsure of goes through _admit() and _finish(), which it must agree with;
-- short_cut_test.go checks that.

CREATE OR REPLACE FUNCTION pgrelay._changes() RETURNS bigint
LANGUAGE sql AS $$ SELECT coalesce(pg_sequence_last_value('pgrelay.changes'), 0) $$;

-- The channel's action and mode as of a count of changes. NULLs unless the quick claim applies.
CREATE OR REPLACE FUNCTION pgrelay._relay_settings(
    p_channel_key bigint, p_mode text, OUT changes bigint, OUT action text, OUT concurrency_mode text)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    -- Inverted, so that a call which read its settings under 1.3.0 leaves the short cut and minds unsalted_locks.
    v_changes bigint := ~pgrelay._changes();
BEGIN
    SELECT v_changes, pgrelay._channel_input(a.channel_key, a.action_type, a.action, s.role), a.concurrency_mode INTO changes, action, concurrency_mode
    FROM pgrelay.actions a LEFT JOIN pgrelay.channel_settings s ON s.channel_key = p_channel_key, pgrelay.processor_control f
    WHERE a.channel_key = p_channel_key AND pgrelay._executor(a.action_type) = 'transaction' AND a.active AND NOT a.paused
      AND a.max_workers IS NULL AND NOT pgrelay._is_paused(f.desired_state, f.pause_until, clock_timestamp())
      AND s.max_per_key IS NULL AND p_mode = 'single' AND pgrelay._node() = 0 AND NOT EXISTS (SELECT FROM pgrelay.cancel_requests)
      AND (a.concurrency_mode <> 'channel' OR NOT EXISTS (SELECT FROM pgrelay.unsalted_locks));
    IF action IS NULL THEN
        changes := NULL;
    END IF;
END $$;

-- The id is NULL if it has claimed nothing. p_order is the concurrency mode, or NULL for an unordered channel.
--
-- An UPDATE cannot skip a locked row, so this takes only rows that nobody has ever locked. The event's advisory lock
-- decides between two workers; lock_timeout covers a producer that gets in between the look and the write.
CREATE OR REPLACE FUNCTION pgrelay._relay_claim_quickly(
    p_id bigint, p_channel_key bigint, p_changes bigint, p_order text, p_floor pgrelay._position)
RETURNS pgrelay._claim LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET lock_timeout = 100 AS $$
DECLARE
    c pgrelay._claim;
BEGIN
    UPDATE pgrelay.queue q SET dispatched_at = clock_timestamp()
    WHERE q.id = p_id AND CASE
        WHEN q.xmax <> 0 OR q.dispatched_at IS NOT NULL OR q.channel_key <> p_channel_key OR q.run_in_node <> 0
          OR q.run_at > now() OR q.expire_at <= clock_timestamp() THEN false
        WHEN p_order IS NULL OR pgrelay._lead_group(p_order, p_channel_key, q.group_key, p_id, 'all', p_floor)
        THEN p_changes = ~pgrelay._changes() AND pgrelay._show_running(p_id, now()) END
    RETURNING q.id, NULL, NULL::bigint, q.channel, NULL, q.payload, q.event_key, q.first_id, q.retry_count,
              greatest(q.run_at, q.queued_at), q.dispatched_at
    INTO c;
    RETURN c;
END $$;

-- The same for a batch of a concurrent channel: claims all of the events, or returns NULL.
CREATE OR REPLACE FUNCTION pgrelay._relay_claim_batch_quickly(p_channel_key bigint, p_ids bigint[], p_mode text)
RETURNS pgrelay._claim[] LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    v_now    timestamptz := clock_timestamp();
    v_action text := (SELECT s.action FROM pgrelay._relay_settings(p_channel_key, p_mode) s WHERE s.concurrency_mode = 'concurrent');
    v_rows   tid[];
    v_claims pgrelay._claim[];
BEGIN
    v_rows := ARRAY(
        SELECT q.ctid FROM pgrelay.queue q
        WHERE v_action IS NOT NULL AND q.id = ANY (p_ids) AND CASE
            WHEN q.xmax <> 0 OR q.dispatched_at IS NOT NULL OR q.channel_key <> p_channel_key OR q.run_in_node <> 0
              OR q.run_at > v_now OR q.expire_at <= v_now THEN false
            ELSE pgrelay._size(q.payload, q.event_key) <= 16384 END
        FOR UPDATE SKIP LOCKED);
    IF cardinality(v_rows) = cardinality(p_ids) THEN
        WITH marked AS (
            UPDATE pgrelay.queue q SET dispatched_at = v_now WHERE q.ctid = ANY (v_rows)
            RETURNING q.id, q.channel, q.payload, q.event_key, q.first_id, q.retry_count, q.place, greatest(q.run_at, q.queued_at) AS due_at)
        SELECT ARRAY(SELECT ROW(id, NULL, NULL, channel, v_action, payload, event_key, first_id, retry_count, due_at, v_now)::pgrelay._claim
                     FROM marked ORDER BY place, first_id) INTO v_claims;
        PERFORM pgrelay._show_running(p_ids[1], clock_timestamp());
    END IF;
    RETURN v_claims;
END $$;

-- NULL if the event is free. Otherwise another worker or a producer has been here: returns the event, and those after it
-- in p_ids that are done or locked. Two workers that went on down the same list would spend their time skipping each
-- other's events, and a locked event costs far less here than in a claim of its own.
CREATE OR REPLACE FUNCTION pgrelay._relay_taken(p_id bigint, p_ids bigint[]) RETURNS bigint[]
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    v_touched boolean;
    v_later   bigint[];
    v_taken   bigint[];
BEGIN
    SELECT q.xmax <> 0 INTO v_touched FROM pgrelay.queue q WHERE q.id = p_id AND pgrelay._is_pending(q.dispatched_at);
    IF FOUND AND pg_try_advisory_xact_lock(pgrelay._event_lock(p_id)) THEN
        IF NOT v_touched OR pgrelay._try_lock(p_id) THEN
            RETURN NULL;
        END IF;
    END IF;
    v_later := p_ids[array_position(p_ids, p_id) + 1:];
    v_taken := p_id || ARRAY(
        SELECT unnest(v_later)
        EXCEPT SELECT q.id FROM pgrelay.queue q
        WHERE q.id = ANY (v_later) AND pgrelay._is_pending(q.dispatched_at)
          -- Trying a lock leaves a trace that bars the short cut, so only rows that have one are tried.
          AND (q.xmax = 0 OR EXISTS (SELECT FROM pgrelay.queue f WHERE f.ctid = q.ctid FOR UPDATE SKIP LOCKED)));
    IF v_touched THEN
        PERFORM pgrelay._want_all(v_taken);
    END IF;
    RETURN v_taken;
END $$;

-- Whether a reply may be owed for any of these events that is a first attempt. One look for a whole call costs far less than one for each.
CREATE OR REPLACE FUNCTION pgrelay._relay_may_reply(p_ids bigint[]) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_bitmapscan = off
SET jit = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    PERFORM FROM pgrelay.envelopes WHERE first_id = ANY (p_ids) AND reply_to IS NOT NULL LIMIT 1;
    RETURN FOUND;
END $$;

-- Logs a success that owes no reply. Returns the event's id, the log row's, and the microseconds that it waited and ran.
-- The commonest outcome travels as plain numbers, since a row and its JSON would add a twentieth to the cost of an event.
CREATE OR REPLACE FUNCTION pgrelay._relay_log_success(c pgrelay._claim) RETURNS bigint[]
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_done bigint[];
BEGIN
    INSERT INTO pgrelay.log (channel, payload, status, elapsed_ms, queue_id, first_id, retry_count, event_key)
    VALUES (c.channel, c.payload, 'ok', pgrelay._ms(c.started_at, clock_timestamp()), c.id, c.first_id, c.retry_count, c.event_key)
    RETURNING ARRAY[queue_id, id, pgrelay._us(c.due_at, c.started_at), pgrelay._us(c.started_at, actioned_at)]
    INTO v_done;
    RETURN v_done;
END $$;

-- The same for any success.
CREATE OR REPLACE FUNCTION pgrelay._relay_succeed(c pgrelay._claim) RETURNS bigint[]
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
    v_done bigint[] := pgrelay._relay_log_success(c);
BEGIN
    PERFORM pgrelay._reply(v_done[2:2]) FROM pgrelay.envelopes WHERE first_id = c.first_id AND reply_to IS NOT NULL;
    RETURN v_done;
END $$;

-- The same for a batch. p_ended holds the time at which each action ended; each began when the one before it ended.
CREATE OR REPLACE FUNCTION pgrelay._relay_succeed_batch(p_claims pgrelay._claim[], p_ended timestamptz[])
RETURNS bigint[] LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off AS $$
DECLARE
    v_done    bigint[];
    v_replies bigint[];
BEGIN
    WITH timed AS MATERIALIZED (
        SELECT c.id, c.channel, c.payload, c.event_key, c.first_id, c.retry_count, c.ended_at, pgrelay._next_log_id() AS log_id,
               pgrelay._us(c.due_at, c.began_at) AS wait_us, pgrelay._us(c.began_at, c.ended_at) AS run_us
        FROM ROWS FROM (unnest((p_claims[1]).started_at || trim_array(p_ended, 1)), unnest(p_ended), unnest(p_claims)) c (began_at, ended_at)),
    logged AS (
        INSERT INTO pgrelay.log (id, channel, payload, status, elapsed_ms, queue_id, first_id, retry_count, event_key, actioned_at)
        SELECT log_id, channel, payload, 'ok', (run_us + 500) / 1000, id, first_id, retry_count, event_key, ended_at FROM timed)
    SELECT array_agg(ARRAY[id, log_id, greatest(wait_us, 0), run_us]),
           -- Events that are newer than every envelope are spared the look for theirs.
           array_agg(log_id) FILTER (WHERE CASE WHEN first_id <= (SELECT v.first_id FROM pgrelay.envelopes v ORDER BY 1 DESC LIMIT 1)
               THEN (SELECT v.reply_to IS NOT NULL FROM pgrelay.envelopes v WHERE v.first_id = timed.first_id) END)
    INTO v_done, v_replies FROM timed;
    IF v_replies IS NOT NULL THEN
        PERFORM pgrelay._reply(v_replies);
    END IF;
    RETURN v_done;
END $$;

-- The same for a worker's lease, outside a cluster, if no other event waits for this one and it owes no reply.
-- False if it has done nothing.
CREATE OR REPLACE FUNCTION pgrelay._complete_quickly(p_id bigint) RETURNS boolean
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    WITH marked AS (
        UPDATE pgrelay.queue q SET dispatched_at = pgrelay._queue_time_for(q.channel_key)
        WHERE q.id = p_id AND pgrelay._is_pending(q.dispatched_at)
          AND (SELECT l.action_type FROM pgrelay.leases l WHERE l.queue_id = p_id) = 'pg_relay.app'
          AND (SELECT a.concurrency_mode = 'concurrent' AND a.max_workers IS NULL AND a.action_type = 'pg_relay.app'
               FROM pgrelay.actions a WHERE a.channel_key = q.channel_key)
          AND (SELECT s.max_per_key FROM pgrelay.channel_settings s WHERE s.channel_key = q.channel_key) IS NULL
          AND (SELECT v.reply_to FROM pgrelay.envelopes v WHERE v.first_id = q.first_id) IS NULL
        RETURNING q.id, q.channel, q.payload, q.event_key, q.first_id, q.retry_count, q.dispatched_at),
    ended AS (DELETE FROM pgrelay.leases WHERE queue_id = (SELECT id FROM marked) RETURNING leased_at)
    INSERT INTO pgrelay.log (channel, payload, status, elapsed_ms, queue_id, first_id, retry_count, event_key)
    SELECT channel, payload, 'ok', greatest(0, pgrelay._ms((SELECT leased_at FROM ended), dispatched_at)), id, first_id, retry_count, event_key
    FROM marked;
    RETURN FOUND;
END $$;
