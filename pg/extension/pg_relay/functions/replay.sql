-- Queues final failures and invalid events again, each once, in their first order. A replay keeps its chain's
-- first_id, starts with all its retries and does not expire. Events of a disabled or missing channel stay replayable.
CREATE OR REPLACE FUNCTION pgrelay.replay(
    p_channel text DEFAULT NULL, p_since timestamptz DEFAULT NULL, p_queue_id bigint DEFAULT NULL)
RETURNS bigint LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET plan_cache_mode = force_custom_plan SET jit = off AS $$
DECLARE
    v_chain bigint := pgrelay._chain_of(p_queue_id);
    v_count bigint;
BEGIN
    IF num_nonnulls(p_channel, p_since, p_queue_id) = 0 THEN
        PERFORM pgrelay._refuse('22023', 'replay() needs a filter', 'Give p_channel, p_since or p_queue_id.');
    ELSIF p_channel IS NOT NULL AND NOT (pgrelay._channel(p_channel)).active THEN
        PERFORM pgrelay._open_channel(p_channel, NULL, NULL);
    END IF;
    -- Replays take turns, so that the second sees what the first has used.
    PERFORM pg_advisory_xact_lock(19680306, 3);
    DELETE FROM pgrelay.cancel_requests c WHERE NOT EXISTS (SELECT FROM pgrelay._pending_in_chain(c.first_id));

    INSERT INTO pgrelay.replays (log_id, queue_id)
    SELECT f.id, pgrelay._enqueue(f.channel, f.channel_key, f.node_restricted, f.payload, NULL, NULL, f.event_key, f.first_id)
    FROM (SELECT l.id, a.channel, a.channel_key, a.node_restricted, l.payload, l.event_key, l.first_id
          FROM pgrelay.log l JOIN pgrelay.actions a ON lower(a.channel) = lower(l.channel)
          WHERE l.status <> 'ok' AND (l.status = 'invalid' OR pgrelay._is_final_failure(l.status)) AND a.active
            AND (p_channel IS NULL OR lower(a.channel) = pgrelay._fold(p_channel))
            AND (p_since IS NULL OR l.actioned_at >= p_since)
            AND (p_queue_id IS NULL OR l.first_id = v_chain)
            AND NOT EXISTS (SELECT FROM pgrelay.replays r WHERE r.log_id = l.id)
          ORDER BY l.first_id OFFSET 0) f;
    GET DIAGNOSTICS v_count = ROW_COUNT;
    RETURN v_count;
END $$;
