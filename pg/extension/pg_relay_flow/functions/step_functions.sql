-- What a workflow's function calls. Each describes its step to _ask(), in replay.sql.
-- They have the caller's search_path, so every name in them is qualified.

CREATE OR REPLACE FUNCTION pgrelay_flow.run(p_step text, p_sql text, p_arg jsonb DEFAULT NULL) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    c pgrelay_flow._card := pgrelay_flow._draw('run', p_step);
BEGIN
    IF c.status = 'ok' THEN
        RETURN c.result;
    ELSIF c.status IS NULL AND p_arg IS NOT NULL AND coalesce(pg_catalog.current_setting('pgrelay_flow.rehearsing', true), '') = '' THEN
        -- What _ask() would do, at half the cost.
        RAISE SQLSTATE 'P0004' USING MESSAGE = 'pgrelay_flow suspends',
            DETAIL = pg_catalog.jsonb_build_object('kind', 'run', 'step', p_step, 'after_catch', c.n = 1, 'sql', p_sql, 'arg', p_arg);
    END IF;
    RETURN pgrelay_flow._ask(c, 'run', p_step, CASE WHEN p_arg IS NULL THEN pg_catalog.jsonb_build_object('sql', p_sql)
                                                    ELSE pg_catalog.jsonb_build_object('sql', p_sql, 'arg', p_arg) END);
END $$;

CREATE OR REPLACE FUNCTION pgrelay_flow.step(p_step text, p_channel text, p_payload text DEFAULT '') RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    c pgrelay_flow._card := pgrelay_flow._draw('step', p_step);
BEGIN
    RETURN CASE WHEN c.status = 'ok' THEN c.result
                ELSE pgrelay_flow._ask(c, 'step', p_step, pg_catalog.jsonb_build_object('channel', p_channel, 'payloads', ARRAY[p_payload])) END;
END $$;

CREATE OR REPLACE FUNCTION pgrelay_flow.spawn(p_step text, p_channel text, p_payload text DEFAULT '') RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    c pgrelay_flow._card := pgrelay_flow._draw('spawn', p_step);
BEGIN
    RETURN CASE WHEN c.status IS NULL
                THEN pgrelay_flow._ask(c, 'spawn', p_step, pg_catalog.jsonb_build_object('channel', p_channel, 'payloads', ARRAY[p_payload])) END;
END $$;

CREATE OR REPLACE FUNCTION pgrelay_flow.await(p_step text) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    c pgrelay_flow._card := pgrelay_flow._draw('await', p_step);
BEGIN
    RETURN CASE WHEN c.status = 'ok' THEN c.result ELSE pgrelay_flow._ask(c, 'await', p_step, '{}') END;
END $$;

CREATE OR REPLACE FUNCTION pgrelay_flow.map(p_step text, p_channel text, p_payloads text[]) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    c pgrelay_flow._card := pgrelay_flow._draw('map', p_step);
BEGIN
    IF c.status IS NULL AND pg_catalog.cardinality(p_payloads) > 100000 THEN
        PERFORM pgrelay_flow._stop('54000', pg_catalog.format('map "%s" has %s items; the limit is 100,000. Split it into several maps.',
                                                              p_step, pg_catalog.cardinality(p_payloads)));
    END IF;
    RETURN CASE WHEN c.status = 'ok' THEN c.result ELSE pgrelay_flow._ask(c, 'map', p_step, CASE WHEN c.status IS NULL THEN
        pg_catalog.jsonb_build_object('channel', p_channel, 'payloads', ARRAY(SELECT pg_catalog.unnest(p_payloads))) END) END;
END $$;

CREATE OR REPLACE FUNCTION pgrelay_flow.request(
    p_step text, p_profile text, p_path text DEFAULT '', p_method text DEFAULT NULL, p_json jsonb DEFAULT NULL,
    p_form jsonb DEFAULT NULL, p_query jsonb DEFAULT NULL, p_headers jsonb DEFAULT NULL) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    c pgrelay_flow._card := pgrelay_flow._draw('request', p_step);
BEGIN
    RETURN CASE WHEN c.status = 'ok' THEN c.result ELSE pgrelay_flow._ask(c, 'request', p_step, pg_catalog.jsonb_build_object(
        'profile', p_profile, 'path', p_path, 'method', p_method, 'form', p_form, 'query', p_query, 'headers', p_headers)
        || CASE WHEN p_json IS NULL THEN '{}' ELSE pg_catalog.jsonb_build_object('json', p_json) END) END;
END $$;

CREATE OR REPLACE FUNCTION pgrelay_flow.call(p_step text, p_name text, p_input jsonb DEFAULT '{}') RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    c pgrelay_flow._card := pgrelay_flow._draw('call', p_step);
BEGIN
    RETURN CASE WHEN c.status = 'ok' THEN c.result
                ELSE pgrelay_flow._ask(c, 'call', p_step, pg_catalog.jsonb_build_object('workflow', p_name, 'input', p_input)) END;
END $$;

CREATE OR REPLACE FUNCTION pgrelay_flow.sleep(p_step text, p_for interval) RETURNS jsonb
LANGUAGE plpgsql SET timezone = 'UTC' AS $$
DECLARE
    c pgrelay_flow._card := pgrelay_flow._draw('sleep', p_step);
BEGIN
    IF c.status IS NULL AND p_for IS NULL THEN
        PERFORM pgrelay_flow._stop('22004', pg_catalog.format('sleep "%s" has no duration. Give p_for an interval.', p_step));
    END IF;
    RETURN CASE WHEN c.status = 'ok' THEN c.result
                ELSE pgrelay_flow._ask(c, 'sleep', p_step, pg_catalog.jsonb_build_object('due_at', pg_catalog.clock_timestamp() + p_for)) END;
END $$;

CREATE OR REPLACE FUNCTION pgrelay_flow.wait_for(p_signal text, p_timeout interval DEFAULT NULL) RETURNS jsonb
LANGUAGE plpgsql SET timezone = 'UTC' AS $$
DECLARE
    v_signal pg_catalog.text := pg_catalog.lower(pg_catalog.btrim(p_signal, E' \t\r\n'));
    c        pgrelay_flow._card := pgrelay_flow._draw('wait_for', v_signal);
BEGIN
    RETURN CASE WHEN c.status = 'ok' THEN c.result
                ELSE pgrelay_flow._ask(c, 'wait_for', v_signal, pg_catalog.jsonb_build_object('due_at', pg_catalog.clock_timestamp() + p_timeout)) END;
END $$;
