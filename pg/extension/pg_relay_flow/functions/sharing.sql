-- An event costs far more than a small statement. So a run step that was quick last time is tried in the transaction of the
-- pass that asks for it. If it fails, waits for a lock or takes over 50 ms, that is rolled back and does not count, and
-- the step gets an event of its own as any other does.

CREATE OR REPLACE FUNCTION pgrelay_flow._mark(p_step text, p_sql text) RETURNS bigint
LANGUAGE sql IMMUTABLE AS $$ SELECT pg_catalog.hashtextextended(p_sql COLLATE "C", pg_catalog.hashtextextended(p_step COLLATE "C", 0)) $$;

CREATE OR REPLACE FUNCTION pgrelay_flow._is_quick(p_began timestamptz, p_ended timestamptz) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$ SELECT p_ended - p_began < interval '50 ms' $$;

CREATE OR REPLACE FUNCTION pgrelay_flow._note_quick(p_channel_key bigint, p_mark bigint) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO pgrelay_flow.quick_steps SELECT p_channel_key, p_mark
    WHERE NOT EXISTS (SELECT FROM pgrelay_flow.quick_steps WHERE channel_key = p_channel_key AND mark = p_mark);
END $$;

CREATE OR REPLACE FUNCTION pgrelay_flow._was_quick(p_channel_key bigint, c pgrelay_flow._command) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    PERFORM FROM pgrelay_flow.quick_steps WHERE channel_key = p_channel_key AND mark = pgrelay_flow._mark(c.step, c.target);
    RETURN FOUND;
END $$;

CREATE OR REPLACE FUNCTION pgrelay_flow._note_slow(p_run bigint, c pgrelay_flow._command) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    r pgrelay_flow.runs := pgrelay_flow._held(p_run);
BEGIN
    DELETE FROM pgrelay_flow.quick_steps WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM pgrelay_flow.quick_steps WHERE channel_key = r.channel_key AND mark = pgrelay_flow._mark(c.step, c.target)
        FOR UPDATE SKIP LOCKED));
END $$;

-- Takes step number p_step, with its deferred triggers.
CREATE OR REPLACE FUNCTION pgrelay_flow._take(p_step integer, c pgrelay_flow._command) RETURNS pgrelay_flow._taken
LANGUAGE plpgsql AS $$
DECLARE
    v_began  timestamp with time zone := pg_catalog.clock_timestamp();
    v_result pg_catalog.jsonb := pgrelay_flow._execute(c.target, c.arg);
BEGIN
    SET CONSTRAINTS ALL IMMEDIATE;
    SET CONSTRAINTS ALL DEFERRED;
    RETURN ROW(p_step, c.step, c.after_catch, v_result, v_began, pg_catalog.clock_timestamp())::pgrelay_flow._taken;
END $$;

-- The same under a savepoint. NULL if the step must have its own event.
CREATE OR REPLACE FUNCTION pgrelay_flow._try(p_step integer, c pgrelay_flow._command) RETURNS pgrelay_flow._taken
LANGUAGE plpgsql SET lock_timeout = '50ms' AS $$
DECLARE
    t pgrelay_flow._taken;
BEGIN
    t := pgrelay_flow._take(p_step, c);
    -- It may have caught our lock timeout, and made something else of it.
    IF NOT pgrelay_flow._is_quick(t.started_at, t.finished_at) THEN
        RAISE lock_not_available;
    END IF;
    RETURN t;
EXCEPTION WHEN OTHERS OR assert_failure OR query_canceled THEN
    RETURN NULL;
END $$;
