-- Waking an application's workers. It works as for Processors in common/signals.sql, but with a lock and a NOTIFY per channel.

-- App channels share 1,024 of each, since the server has room for only so many locks.
CREATE OR REPLACE FUNCTION pgrelay._worker_bell(p_channel_key bigint) RETURNS integer
LANGUAGE sql IMMUTABLE AS $$ SELECT (p_channel_key & 1023)::integer $$;

-- Wakes the sleeping workers of an app channel when this transaction commits. Returns true.
CREATE OR REPLACE FUNCTION pgrelay._ring_workers(p_channel_key bigint) RETURNS boolean
LANGUAGE sql AS $$
    SELECT CASE WHEN pg_try_advisory_xact_lock_shared(19680330, pgrelay._worker_bell(p_channel_key)) THEN true
                ELSE pg_notify('pg_relay_' || pgrelay._worker_bell(p_channel_key)::text, '') IS NOT NULL END
$$;

-- The same for a channel that may be of another type, and then returns false.
CREATE OR REPLACE FUNCTION pgrelay._wake_workers(p_channel_key bigint) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM pgrelay.actions WHERE channel_key = p_channel_key AND action_type = 'pg_relay.app';
    RETURN CASE WHEN FOUND THEN pgrelay._ring_workers(p_channel_key) ELSE false END;
END $$;

-- A worker tries to fall asleep on its channels, or gets up, and then leases. p_locks is what its last call returned.
-- covered says that it, or a worker beside it, holds every channel's lock; due, how soon a waiting event may start.
CREATE OR REPLACE FUNCTION pgrelay._worker_rest(
    p_channels text[], p_sleep boolean, p_locks integer[], OUT locks integer[], OUT covered boolean, OUT due interval)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET timezone = 'UTC'
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    v_now  timestamptz := clock_timestamp();
    v_next timestamptz := v_now + interval '1 hour';
    v_name text;
    v_bell integer;
    a      pgrelay.actions;
BEGIN
    locks := '{}';
    -- A transaction that has sent a NOTIFY cannot be prepared.
    covered := p_sleep AND current_setting('max_prepared_transactions') = '0';
    due := v_next - v_now;
    IF NOT covered THEN
        UNLISTEN *;
        -- A worker beside this one takes over.
        PERFORM pg_advisory_unlock(19680330, bell), pg_notify('pg_relay_' || bell, '') FROM unnest(p_locks) bell;
        RETURN;
    END IF;

    locks := coalesce(p_locks, '{}');
    FOREACH v_name IN ARRAY p_channels LOOP
        a := pgrelay._channel(v_name);
        v_bell := pgrelay._worker_bell(a.channel_key);
        IF v_bell <> ALL (locks) THEN
            EXECUTE 'LISTEN pg_relay_' || v_bell;
            IF pg_try_advisory_lock(19680330, v_bell) THEN
                locks := locks || v_bell;
            ELSIF pg_try_advisory_lock_shared(19680330, v_bell) THEN
                -- No sleeper has it, so a producer does, and will not say when it commits.
                covered := NOT pg_advisory_unlock_shared(19680330, v_bell);
            END IF;
        END IF;
        v_next := least(v_next,
            (SELECT min(place) FROM pgrelay.queue WHERE channel_key = a.channel_key AND dispatched_at IS NULL AND place > v_now),
            (SELECT min(run_at) FROM pgrelay.queue WHERE channel_key = a.channel_key AND dispatched_at IS NULL AND run_at > place AND run_at > v_now));
        IF a.rate_limit IS NOT NULL THEN
            v_next := least(v_next, (SELECT min(last_at) + a.rate_period FROM pgrelay.rate_slices
                                     WHERE channel_key = a.channel_key AND last_at + a.rate_period > v_now));
        END IF;
    END LOOP;
    due := v_next - v_now;
END $$;
