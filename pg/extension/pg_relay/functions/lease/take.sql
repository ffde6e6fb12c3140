-- Taking leases on given events, and reading the state of a lease.

-- Whether each statement sees what has been committed before it.
CREATE OR REPLACE FUNCTION pgrelay._sees_commits() RETURNS boolean
LANGUAGE sql STABLE AS $$ SELECT current_setting('transaction_isolation') IN ('read committed', 'read uncommitted') $$;

-- Leasing locks the queue row but leaves it unchanged. So only this look, made after the row's lock, is sure of a lease.
CREATE OR REPLACE FUNCTION pgrelay._is_leased(p_id bigint) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    RETURN EXISTS (SELECT FROM pgrelay.leases WHERE queue_id = p_id);
END $$;

CREATE OR REPLACE FUNCTION pgrelay._new_haul(p_action_type text, p_mode text, p_for interval, p_room integer) RETURNS pgrelay._haul
LANGUAGE sql IMMUTABLE AS $$ SELECT ROW(p_action_type, p_mode, p_for, '{}', p_room, 0, false)::pgrelay._haul $$;

-- Leases those of the events that may start now, and adds them to the haul. It minds every rule but rate_limit.
-- An event whose last lease lapsed shares a haul with no other, so that the next lapse is its own.
CREATE OR REPLACE FUNCTION pgrelay._take_leases(h pgrelay._haul, p_ids bigint[], p_floor pgrelay._position) RETURNS pgrelay._haul
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan
SET timezone = 'UTC' AS $$
DECLARE
    v_now      timestamptz := clock_timestamp();
    v_ids      bigint[] := p_ids;
    v_suspect  integer := (SELECT min(array_position(p_ids, queue_id)) FROM pgrelay.suspects WHERE queue_id = ANY (p_ids));
    v_alone    boolean := v_suspect = 1 AND h.ids = '{}';
    v_lapses   integer;
    v_admitted tid[];
    v_refused  pgrelay._result[];
BEGIN
    IF v_suspect > 0 THEN
        v_ids := p_ids[:CASE WHEN v_alone THEN 1 ELSE v_suspect - 1 END];
    END IF;
    SELECT admitted, refused INTO v_admitted, v_refused FROM pgrelay._admit(v_ids, h.mode, p_floor, h.action_type, v_now);
    IF v_refused IS NOT NULL THEN
        h.closed := h.closed + (SELECT count(log_id) FROM unnest(v_refused));
        h.room := CASE WHEN 'throttled' IN (SELECT status FROM unnest(v_refused)) THEN 0 ELSE h.room END;
    END IF;
    IF v_admitted IS NOT NULL THEN
        IF v_alone THEN
            DELETE FROM pgrelay.suspects WHERE queue_id = p_ids[1] RETURNING deaths INTO v_lapses;
        END IF;
        WITH taken AS (
            INSERT INTO pgrelay.leases
            SELECT q.id, q.channel_key, v_now, v_now + h.duration,
                   v_now + (SELECT a.timeout FROM pgrelay.actions a WHERE a.channel_key = q.channel_key), coalesce(v_lapses, 0),
                   h.action_type, pg_backend_pid(), session_user, (SELECT current_setting('application_name')), (SELECT inet_client_addr())
            FROM unnest(v_admitted) e (at), LATERAL (SELECT id, channel_key FROM pgrelay.queue WHERE ctid = e.at OFFSET 0) q
            -- Raises 40001 for a lease that this snapshot cannot see.
            ON CONFLICT DO NOTHING RETURNING queue_id)
        SELECT h.ids || array_agg(queue_id), greatest(0, h.room - count(*)) INTO h.ids, h.room FROM taken;
    END IF;
    IF v_suspect > 0 AND h.ids <> '{}' THEN
        h.stopped := true;
        h.room := 0;
    ELSIF v_suspect > 0 AND cardinality(v_ids) < cardinality(p_ids) AND h.room > 0 THEN
        RETURN pgrelay._take_leases(h, p_ids[cardinality(v_ids) + 1:], p_floor);
    END IF;
    RETURN h;
END $$;

-- What the holder of these leases is told of them, in the order given.
CREATE OR REPLACE FUNCTION pgrelay._leased_events(p_ids bigint[])
RETURNS TABLE (id bigint, channel text, payload text, event_key text, first_id bigint, retry_count integer, meta jsonb, lease_until timestamptz)
LANGUAGE sql STABLE AS $$
    SELECT q.id, q.channel, q.payload, q.event_key, q.first_id, q.retry_count,
           (SELECT v.meta FROM pgrelay.envelopes v WHERE v.first_id = q.first_id), (SELECT l.until FROM pgrelay.leases l WHERE l.queue_id = q.id)
    FROM unnest(p_ids) i (id), LATERAL (SELECT * FROM pgrelay.queue WHERE queue.id = i.id OFFSET 0) q
$$;

-- Every lease, with its deadline. Its status is 'held', 'cancelled', 'timed_out', or 'lost' if the event has since been ended
-- or given to another node. A lease past its deadline is held until it is reaped.
CREATE OR REPLACE FUNCTION pgrelay._lease_states(p_now timestamptz)
RETURNS TABLE (id bigint, action_type text, status text, deadline timestamptz, timeout_at timestamptz, lapses integer)
LANGUAGE sql STABLE AS $$
    SELECT l.queue_id, l.action_type,
           coalesce((SELECT CASE
               WHEN q.dispatched_at IS NOT NULL THEN 'lost'
               WHEN pgrelay._node() <> 0 AND NOT pgrelay._in_scope(pgrelay._lease_scope(), q.owner_node, q.run_in_node) THEN 'lost'
               WHEN EXISTS (SELECT FROM pgrelay.cancel_requests c WHERE c.first_id = q.first_id
                            AND (pgrelay._node() = 0 OR pgrelay._open_attempt(c.queue_id) = q.id) OFFSET 0) THEN 'cancelled'
               WHEN l.timeout_at <= p_now THEN 'timed_out'
               ELSE 'held' END FROM pgrelay.queue q WHERE q.id = l.queue_id), 'lost'),
           coalesce((SELECT x.until FROM pgrelay.lease_extensions x WHERE x.queue_id = l.queue_id ORDER BY x.serial DESC LIMIT 1), l.until),
           l.timeout_at, l.lapses
    FROM pgrelay.leases l
$$;

-- Workers are not told the cluster's mode.
CREATE OR REPLACE FUNCTION pgrelay._lease_mode() RETURNS text
LANGUAGE sql AS $$ SELECT CASE pgrelay._node() WHEN 0 THEN 'single' ELSE pgrelay._cluster_mode() END $$;

CREATE OR REPLACE FUNCTION pgrelay._lease_scope() RETURNS text
LANGUAGE sql STABLE AS $$ SELECT pgrelay._scope(pgrelay._lease_mode()) $$;

-- Gives the type's leases that are still held a new deadline, and returns them. It takes no lock.
CREATE OR REPLACE FUNCTION pgrelay._extend_leases(p_action_type text, p_ids bigint[], p_for interval) RETURNS SETOF bigint
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan
SET timezone = 'UTC' AS $$
DECLARE
    v_now timestamptz := clock_timestamp();
BEGIN
    RETURN QUERY
    INSERT INTO pgrelay.lease_extensions
    SELECT s.id, pgrelay._next_id(), v_now + p_for FROM pgrelay._lease_states(v_now) s
    WHERE s.id = ANY (p_ids) AND s.action_type = p_action_type AND s.status = 'held'
    RETURNING queue_id;
END $$;
