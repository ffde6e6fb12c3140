-- The claim for the common case, at a third of the cost: one statement, with the channel's settings read once for
-- all the events of a call. Whatever it is unsure of goes to _relay_claim().

CREATE OR REPLACE FUNCTION pgrelay._changes() RETURNS bigint
LANGUAGE sql AS $$ SELECT coalesce(pg_sequence_last_value('pgrelay.changes'), 0) $$;

CREATE OR REPLACE FUNCTION pgrelay._relay_settings(p_channel_key bigint, p_mode text) RETURNS pgrelay._settings
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    v_changes bigint := pgrelay._changes();
    s         pgrelay._settings;
BEGIN
    SELECT v_changes, a.channel_key, a.concurrency_mode, a.action INTO s
    FROM pgrelay.actions a, pgrelay.processor_control f
    WHERE a.channel_key = p_channel_key AND a.action_type = 'sql' AND a.active AND NOT a.paused AND a.max_workers IS NULL
      AND NOT pgrelay._is_paused(f.desired_state, f.pause_until, clock_timestamp())
      AND p_mode = 'single' AND pgrelay._node() = 0;
    RETURN s;
END $$;

-- An UPDATE cannot skip a locked row, so this takes only rows that nobody has ever locked. The event's advisory lock
-- decides between two workers; lock_timeout covers a producer that gets in between the look and the write.
CREATE OR REPLACE FUNCTION pgrelay._relay_claim_quickly(p_id bigint, p_mode text, p_floor pgrelay._position, s pgrelay._settings)
RETURNS pgrelay._claim LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan SET lock_timeout = '100ms' AS $$
DECLARE
    v_now timestamptz := clock_timestamp();
    c     pgrelay._claim;
BEGIN
    IF s.changes = pgrelay._changes() THEN
        UPDATE pgrelay.queue q SET dispatched_at = v_now
        WHERE q.id = p_id AND CASE
            WHEN q.xmax <> 0 OR q.dispatched_at IS NOT NULL OR q.channel_key <> s.channel_key OR q.run_at > v_now
              OR q.expire_at <= v_now OR q.run_in_node <> 0 OR q.merged OR q.retry_count > 0 THEN false
            WHEN s.concurrency_mode = 'concurrent'
              OR pgrelay._lead_group(s.concurrency_mode, q.channel_key, q.group_key, p_id, 'all', p_floor)
            THEN pgrelay._show_running(p_id, v_now) END
        RETURNING p_id, NULL, NULL, q.channel, s.action, q.payload, q.event_key, q.first_id, q.retry_count,
                  greatest(q.run_at, q.queued_at), v_now
        INTO c;
        IF FOUND THEN
            RETURN c;
        ELSIF NOT EXISTS (SELECT FROM pgrelay.queue q WHERE q.id = p_id AND pgrelay._is_pending(q.dispatched_at)) THEN
            c.id := p_id;
            c.status := 'skipped';
            RETURN c;
        END IF;
    END IF;
    RETURN pgrelay._relay_claim(p_id, p_mode, p_floor, NULL, true);
END $$;
