-- Fleet control: one row says what every Processor should be doing.

CREATE OR REPLACE FUNCTION pgrelay._is_paused(p_state text, p_until timestamptz, p_now timestamptz) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$ SELECT p_state = 'paused' AND (p_until IS NULL OR p_until > p_now) $$;

CREATE OR REPLACE FUNCTION pgrelay._fleet_paused() RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT pgrelay._is_paused(desired_state, pause_until, clock_timestamp()) FROM pgrelay.processor_control);
END $$;

CREATE OR REPLACE FUNCTION pgrelay._set_fleet(p_state text, p_until timestamptz) RETURNS void
LANGUAGE sql AS $$
    UPDATE pgrelay.processor_control
    SET desired_state = p_state, pause_until = p_until, updated_at = clock_timestamp(), updated_by = session_user;
    SELECT pgrelay._wake();
$$;

CREATE OR REPLACE FUNCTION pgrelay.start() RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$ SELECT pgrelay._set_fleet('running', NULL) $$;

CREATE OR REPLACE FUNCTION pgrelay.stop() RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$ SELECT pgrelay._set_fleet('paused', NULL) $$;

CREATE OR REPLACE FUNCTION pgrelay.pause_to(p_until timestamptz) RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT pgrelay._refuse('22004', 'the end of the pause is NULL', 'Give a time, or pause indefinitely with pgrelay.stop().')
    WHERE p_until IS NULL;
    SELECT pgrelay._set_fleet('paused', p_until);
$$;

CREATE OR REPLACE FUNCTION pgrelay.pause_for(p_seconds integer) RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT pgrelay._check_range('p_seconds', p_seconds, 0, 2147483647);
    SELECT pgrelay.pause_to(clock_timestamp() + make_interval(secs => p_seconds));
$$;

CREATE OR REPLACE FUNCTION pgrelay.request_reload() RETURNS uuid
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT pgrelay._wake();
    UPDATE pgrelay.processor_control
    SET reload_token = gen_random_uuid(), updated_at = clock_timestamp(), updated_by = session_user
    RETURNING reload_token;
$$;
