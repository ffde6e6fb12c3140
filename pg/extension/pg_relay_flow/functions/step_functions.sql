-- What a workflow's function calls. The planner inlines each, which leaves one call of _step(), in replay.sql.
-- They have the caller's search_path, so every name in them is qualified.

CREATE OR REPLACE FUNCTION pgrelay_flow.run(p_step text, p_sql text, p_arg jsonb DEFAULT NULL) RETURNS jsonb
LANGUAGE sql AS $$ SELECT pgrelay_flow._step('run', p_step, p_sql, p_arg, NULL) $$;

CREATE OR REPLACE FUNCTION pgrelay_flow.step(p_step text, p_channel text, p_payload text DEFAULT '') RETURNS jsonb
LANGUAGE sql AS $$ SELECT pgrelay_flow._step('step', p_step, p_channel, NULL, ARRAY[p_payload]) $$;

CREATE OR REPLACE FUNCTION pgrelay_flow.spawn(p_step text, p_channel text, p_payload text DEFAULT '') RETURNS jsonb
LANGUAGE sql AS $$ SELECT pgrelay_flow._step('spawn', p_step, p_channel, NULL, ARRAY[p_payload]) $$;

CREATE OR REPLACE FUNCTION pgrelay_flow.await(p_step text) RETURNS jsonb
LANGUAGE sql AS $$ SELECT pgrelay_flow._step('await', p_step, NULL, NULL, NULL) $$;

CREATE OR REPLACE FUNCTION pgrelay_flow.map(p_step text, p_channel text, p_payloads text[]) RETURNS jsonb
LANGUAGE sql AS $$ SELECT pgrelay_flow._step('map', p_step, p_channel, NULL, coalesce(p_payloads, '{}')) $$;

CREATE OR REPLACE FUNCTION pgrelay_flow.request(
    p_step text, p_profile text, p_path text DEFAULT '', p_method text DEFAULT NULL, p_json jsonb DEFAULT NULL,
    p_form jsonb DEFAULT NULL, p_query jsonb DEFAULT NULL, p_headers jsonb DEFAULT NULL) RETURNS jsonb
LANGUAGE sql AS $$
    SELECT pgrelay_flow._step('request', p_step, p_profile, pg_catalog.jsonb_set_lax(
        pg_catalog.jsonb_build_object('path', p_path, 'method', p_method, 'form', p_form, 'query', p_query, 'headers', p_headers),
        '{json}', p_json, true, 'return_target'), NULL)
$$;

CREATE OR REPLACE FUNCTION pgrelay_flow.call(p_step text, p_name text, p_input jsonb DEFAULT '{}') RETURNS jsonb
LANGUAGE sql AS $$ SELECT pgrelay_flow._step('call', p_step, p_name, coalesce(p_input, 'null'), NULL) $$;

-- In UTC, so that a day has 24 hours. As JSON, whose form of a time no setting changes.
CREATE OR REPLACE FUNCTION pgrelay_flow._due_in(p_for interval) RETURNS jsonb
LANGUAGE sql AS $$ SELECT pg_catalog.to_jsonb((pg_catalog.clock_timestamp() AT TIME ZONE 'UTC' + p_for) AT TIME ZONE 'UTC') $$;

CREATE OR REPLACE FUNCTION pgrelay_flow.sleep(p_step text, p_for interval) RETURNS jsonb
LANGUAGE sql AS $$ SELECT pgrelay_flow._step('sleep', p_step, NULL, pgrelay_flow._due_in(p_for), NULL) $$;

CREATE OR REPLACE FUNCTION pgrelay_flow.wait_for(p_signal text, p_timeout interval DEFAULT NULL) RETURNS jsonb
LANGUAGE sql AS $$
    SELECT pgrelay_flow._step('wait_for', pg_catalog.lower(pg_catalog.btrim(p_signal, E' \t\r\n')), NULL, pgrelay_flow._due_in(p_timeout), NULL)
$$;
