-- Following a notification. Its events and log rows are the authority, because pg_relay closes, cancels and replays
-- events without telling the notifier.

CREATE OR REPLACE FUNCTION pgrelay_notifier._log_of(p_id bigint) RETURNS SETOF pgrelay.log
LANGUAGE sql STABLE AS $$ SELECT * FROM pgrelay.log WHERE first_id = p_id AND first_id <> queue_id $$;

-- On a cluster node an event can look pending although its log row has arrived.
CREATE OR REPLACE FUNCTION pgrelay_notifier._waiting_event(p_id bigint) RETURNS SETOF pgrelay.queue
LANGUAGE sql STABLE AS $$
    SELECT * FROM pgrelay.queue q
    WHERE q.first_id = p_id AND q.first_id <> q.id AND pgrelay._is_pending(q.dispatched_at)
      AND NOT EXISTS (SELECT FROM pgrelay.log l WHERE l.queue_id = q.id OFFSET 0)
$$;

-- No row for an unknown or purged id.
CREATE OR REPLACE FUNCTION pgrelay_notifier.status(p_id bigint)
RETURNS TABLE (status text, detail text, attempts integer, updated_at timestamptz)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
BEGIN
    RETURN QUERY
    SELECT CASE WHEN n.status = 'sent' OR l.status = 'ok' THEN 'sent'
                WHEN q.retry_count > 0 THEN 'retrying'
                WHEN q.id IS NOT NULL THEN 'pending'
                WHEN l.status IN ('expired', 'cancelled') THEN l.status
                ELSE 'failed' END,
           CASE WHEN n.status = 'sent' THEN n.detail
                WHEN q.retry_count = 0 OR l.status = 'ok' THEN NULL
                WHEN l.status = 'invalid' THEN 'the profile was dropped or its channel disabled'
                WHEN l.status = 'max_retries_exceeded' THEN concat_ws(': ', 'no retries left', l.detail)
                WHEN l.status IS NULL THEN n.detail
                ELSE l.detail END,
           greatest(n.attempts, (SELECT count(*)::integer FROM pgrelay_notifier._log_of(p_id) a
                                 WHERE a.status NOT IN ('expired', 'cancelled', 'invalid'))),
           greatest(n.updated_at, l.actioned_at, q.queued_at)
    FROM pgrelay_notifier.notifications n
    LEFT JOIN (SELECT * FROM pgrelay_notifier._waiting_event(p_id) LIMIT 1) q ON true
    LEFT JOIN (SELECT * FROM pgrelay_notifier._log_of(p_id) a ORDER BY a.status = 'ok' DESC, a.queue_id DESC LIMIT 1) l ON true
    WHERE n.id = p_id;
END $$;

-- Unlike pgrelay.cancel(), it reaches no other event.
CREATE OR REPLACE FUNCTION pgrelay_notifier.cancel(p_id bigint) RETURNS boolean
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN EXISTS (SELECT FROM pgrelay_notifier.notifications WHERE id = p_id) THEN pgrelay.cancel(p_id) ELSE false END
$$;

CREATE OR REPLACE FUNCTION pgrelay_notifier.list_debug_lines(p_id bigint) RETURNS TABLE (logged_at timestamptz, line text)
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT d.logged_at, d.line FROM pgrelay_notifier.debug_lines d WHERE d.notification_id = p_id ORDER BY d.id
$$;
