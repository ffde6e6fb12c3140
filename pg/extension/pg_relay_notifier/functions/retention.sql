-- Removes up to p_limit old debug lines, and as many notifications with neither a waiting event nor a log row that
-- could be replayed. True if there may be more.
CREATE OR REPLACE FUNCTION pgrelay_notifier._purge(p_before timestamptz, p_limit integer) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    -- The log goes oldest first, so nothing newer than its oldest row is worth a look.
    v_before  timestamptz := least(p_before, (SELECT min(actioned_at) FROM pgrelay.log));
    v_removed bigint;
    v_lines   bigint;
BEGIN
    DELETE FROM pgrelay_notifier.notifications WHERE id = ANY (ARRAY(
        SELECT n.id FROM pgrelay_notifier.notifications n
        WHERE n.created_at < v_before
          AND NOT EXISTS (SELECT FROM pgrelay_notifier._waiting_event(n.id) OFFSET 0)
          AND NOT EXISTS (SELECT FROM pgrelay_notifier._log_of(n.id) OFFSET 0)
        ORDER BY n.created_at LIMIT p_limit FOR UPDATE SKIP LOCKED));
    GET DIAGNOSTICS v_removed = ROW_COUNT;
    DELETE FROM pgrelay_notifier.debug_lines WHERE id = ANY (ARRAY(
        SELECT id FROM pgrelay_notifier.debug_lines WHERE logged_at < p_before ORDER BY logged_at LIMIT p_limit FOR UPDATE SKIP LOCKED));
    GET DIAGNOSTICS v_lines = ROW_COUNT;
    RETURN p_limit IN (v_removed, v_lines);
END $$;
