-- Queueing events.

-- A profile's own channel, whose payloads only the notifier may write.
CREATE OR REPLACE FUNCTION pgrelay._is_notifier_channel(p_channel text, p_action_type text) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$ SELECT p_action_type = 'notify' AND starts_with(p_channel, 'notifier:') $$;

-- A channel that only its companion writes to: a profile's or a workflow's.
CREATE OR REPLACE FUNCTION pgrelay._is_private_channel(p_channel text, p_action_type text) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$ SELECT pgrelay._is_notifier_channel(p_channel, p_action_type) OR p_action_type = 'pg_relay.flow' $$;

-- A channel that takes events, and whose events wake a Processor.
CREATE OR REPLACE FUNCTION pgrelay._is_usual_channel(p_channel text, p_action_type text, p_active boolean) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$ SELECT p_active AND NOT pgrelay._is_private_channel(p_channel, p_action_type) AND p_action_type <> 'pg_relay.app' $$;

CREATE OR REPLACE FUNCTION pgrelay._refuse_private_channel(p_sqlstate text, a pgrelay.actions) RETURNS void
LANGUAGE sql AS $$
    SELECT pgrelay._refuse(p_sqlstate, format('channel "%s" belongs to %s', a.channel, owner),
        format('Call %s, directly or from the action of a sql channel.', calls))
    FROM (VALUES ('notify', 'the notifier', 'pgrelay_notifier.send_email() or send_webhook()'),
                 ('pg_relay.flow', 'a workflow', 'pgrelay_flow.start() or signal()')) c (action_type, owner, calls)
    WHERE c.action_type = a.action_type AND pgrelay._is_private_channel(a.channel, a.action_type)
$$;

CREATE OR REPLACE FUNCTION pgrelay._too_large(p_text text) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$ SELECT octet_length(p_text) > 67108864 $$;

-- The channel, if it takes this event; otherwise raises the reason.
CREATE OR REPLACE FUNCTION pgrelay._open_channel(p_channel text, p_payload text, p_key text) RETURNS pgrelay.actions
LANGUAGE plpgsql AS $$
DECLARE
    a pgrelay.actions := pgrelay._channel(p_channel);
BEGIN
    IF NOT a.active THEN
        PERFORM pgrelay._refuse('55000', format('channel "%s" is disabled', a.channel),
            format('Enable it with pgrelay.enable(%L).', a.channel));
    ELSIF pgrelay._is_private_channel(a.channel, a.action_type) THEN
        PERFORM pgrelay._refuse_private_channel('42501', a);
    ELSIF pgrelay._too_large(p_payload) OR pgrelay._too_large(p_key) THEN
        PERFORM pgrelay._refuse('54000', format('the %s has %s bytes; the limit is 64 MiB (67108864 bytes)',
            CASE WHEN pgrelay._too_large(p_payload) THEN 'payload' ELSE 'key' END,
            greatest(octet_length(p_payload), octet_length(p_key))), 'Store the data in a table and send its key.');
    END IF;
    RETURN a;
END $$;

-- Adds one event, unchecked. p_first_id continues an earlier chain.
CREATE OR REPLACE FUNCTION pgrelay._enqueue(
    p_channel text, p_channel_key bigint, p_pinned boolean, p_payload text, p_run_at timestamptz DEFAULT NULL,
    p_expire_at timestamptz DEFAULT NULL, p_key text DEFAULT NULL, p_first_id bigint DEFAULT NULL)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    v_now timestamptz := pgrelay._queue_time_for(p_channel_key);
    v_id  bigint := pgrelay._next_id();
BEGIN
    INSERT INTO pgrelay.queue
    SELECT * FROM pgrelay._event_row(
        v_id, v_now, p_channel, p_channel_key, pgrelay._pin(p_pinned), p_payload, p_key, p_run_at, p_expire_at, p_first_id);
    PERFORM pgrelay._wake(p_channel_key, CASE WHEN p_run_at > v_now THEN 0 ELSE v_id END);
    RETURN v_id;
END $$;

-- A stricter level would fail on a twin that has run since its snapshot.
CREATE OR REPLACE FUNCTION pgrelay._may_merge() RETURNS boolean
LANGUAGE sql STABLE AS $$ SELECT pgrelay._sees_commits() $$;

-- Locks a twin until the commit. False if it is held, leased, cancelled, or due and wanted by a worker; with p_keep, a twin
-- that this transaction has already changed is not given up to a worker, which could not have it any sooner.
CREATE OR REPLACE FUNCTION pgrelay._lock_twin(p_id bigint, p_keep boolean) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM pgrelay.queue q
    WHERE q.id = p_id AND pgrelay._is_pending(q.dispatched_at)
      AND (q.run_at > clock_timestamp() OR (p_keep AND age(q.xmin) <= 0) OR NOT EXISTS (SELECT FROM pgrelay.wanted w WHERE w.queue_id = p_id))
      AND NOT EXISTS (SELECT FROM pgrelay.cancel_requests c WHERE c.first_id = q.first_id)
      AND NOT EXISTS (SELECT FROM pgrelay.leases l WHERE l.queue_id = p_id)
    FOR UPDATE OF q SKIP LOCKED;
    RETURN FOUND AND NOT pgrelay._is_leased(p_id) AND pgrelay._is_ours(p_id);
END $$;

-- Folds an event into its waiting twin and returns the twin's id, or NULL if the event needs a row of its own.
-- The twin stays locked until the caller commits, so its run sees the caller's work.
CREATE OR REPLACE FUNCTION pgrelay._merge(
    p_channel_key bigint, p_payload text, p_run_at timestamptz, p_expire_at timestamptz, p_key text)
RETURNS bigint LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off AS $$
DECLARE
    v_now  timestamptz := clock_timestamp();
    v_twin bigint;
BEGIN
    IF NOT pgrelay._may_merge() THEN
        RETURN NULL;
    END IF;
    -- Only the newest twin is tried, so producers stop locking an event as soon as it has a successor.
    SELECT q.id INTO v_twin
    FROM pgrelay.queue q
    WHERE q.group_key = pgrelay._group_key(p_channel_key, p_key, p_payload) AND q.dispatched_at IS NULL
      AND q.place BETWEEN CASE WHEN p_run_at > v_now THEN p_run_at ELSE '-infinity' END AND greatest(p_run_at, v_now)
      AND q.run_at <= greatest(p_run_at, v_now)
      AND (q.expire_at IS NULL OR q.expire_at > v_now)
      AND q.owner_node = pgrelay._node()
      AND coalesce(q.event_key, q.payload) IS NOT DISTINCT FROM coalesce(p_key, p_payload)
      AND (SELECT v.sole FROM pgrelay.envelopes v WHERE v.first_id = q.first_id) IS NOT TRUE
    ORDER BY q.place DESC, q.first_id DESC LIMIT 1;
    IF NOT FOUND OR NOT pgrelay._lock_twin(v_twin, false) THEN
        RETURN NULL;
    END IF;

    PERFORM pgrelay._amend(v_twin, p_payload, p_key, p_expire_at);
    PERFORM pgrelay._wake(p_channel_key, 0);
    RETURN v_twin;
END $$;

CREATE OR REPLACE FUNCTION pgrelay.notify(
    p_channel text, p_payload text DEFAULT '', p_run_at timestamptz DEFAULT now(), p_expire_at timestamptz DEFAULT NULL,
    p_deduplicate boolean DEFAULT false, p_key text DEFAULT NULL)
RETURNS bigint LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_channel_key bigint := hashtextextended(lower(p_channel), 0);
    v_now         timestamptz := pgrelay._queue_time_for(v_channel_key);
    v_id          bigint := pgrelay._next_id();
BEGIN
    -- Every producer pays for this path, so the usual case looks the channel up and inserts in one statement.
    IF (p_deduplicate OR pgrelay._too_large(p_payload) OR pgrelay._too_large(p_key)) IS NOT TRUE THEN
        INSERT INTO pgrelay.queue
        SELECT e.* FROM pgrelay.actions a, pgrelay._event_row(
            v_id, v_now, a.channel, a.channel_key, pgrelay._pin(a.node_restricted), p_payload, p_key, p_run_at, p_expire_at) e
        WHERE a.channel_key = v_channel_key AND pgrelay._is_usual_channel(a.channel, a.action_type, a.active);
        IF FOUND THEN
            IF NOT pgrelay._nobody_asleep() THEN
                PERFORM pgrelay._wake_processors(v_channel_key, CASE WHEN p_run_at > v_now THEN 0 ELSE v_id END);
            END IF;
            RETURN v_id;
        END IF;
        -- So does an app channel. One statement for both could not tell whom to wake.
        INSERT INTO pgrelay.queue
        SELECT e.* FROM pgrelay.actions a, pgrelay._event_row(
            v_id, v_now, a.channel, a.channel_key, pgrelay._pin(a.node_restricted), p_payload, p_key, p_run_at, p_expire_at) e
        WHERE a.channel_key = v_channel_key AND a.action_type = 'pg_relay.app' AND a.active;
        IF FOUND THEN
            PERFORM pgrelay._ring_workers(v_channel_key);
            RETURN v_id;
        END IF;
    END IF;
    RETURN (SELECT coalesce(CASE WHEN p_deduplicate THEN pgrelay._merge(a.channel_key, p_payload, p_run_at, p_expire_at, p_key) END,
                            pgrelay._enqueue(a.channel, a.channel_key, a.node_restricted, p_payload, p_run_at, p_expire_at, p_key))
            FROM pgrelay._open_channel(p_channel, p_payload, p_key) a);
END $$;

CREATE OR REPLACE FUNCTION pgrelay.notify_many(
    p_channel text, p_payloads text[], p_run_at timestamptz DEFAULT now(), p_expire_at timestamptz DEFAULT NULL)
RETURNS SETOF bigint LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    a     pgrelay.actions := pgrelay._open_channel(
              p_channel, (SELECT p FROM unnest(p_payloads) p WHERE pgrelay._too_large(p) LIMIT 1), NULL);
    v_now timestamptz := pgrelay._queue_time_for(a.channel_key);
BEGIN
    RETURN QUERY
    WITH numbered AS MATERIALIZED (SELECT pgrelay._next_id() AS id, p AS payload FROM unnest(p_payloads) p)
    INSERT INTO pgrelay.queue
    SELECT e.* FROM numbered n, pgrelay._event_row(
        n.id, v_now, a.channel, a.channel_key, pgrelay._pin(a.node_restricted), n.payload, NULL, p_run_at, p_expire_at) e
    RETURNING id;
    PERFORM pgrelay._wake(a.channel_key, 0);
END $$;
