-- Defining a workflow, starting a run, and signalling it. Producers only insert, so they wait for no step.

-- Two nodes would each know only their own runs.
CREATE OR REPLACE FUNCTION pgrelay_flow._require_one_node() RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF pgrelay.node_id() <> 0 THEN
        PERFORM pgrelay._refuse('0A000', 'workflows are not supported on a cluster of several writable nodes',
            'Run them in a database without a node id. A primary with standbys needs none.');
    END IF;
END $$;

CREATE OR REPLACE FUNCTION pgrelay_flow._workflow(p_name text, p_must_be_open boolean) RETURNS pgrelay.actions
LANGUAGE plpgsql AS $$
DECLARE
    a pgrelay.actions;
BEGIN
    SELECT * INTO a FROM pgrelay.actions WHERE channel_key = hashtextextended('flow:' || pgrelay._fold(p_name), 0) AND action_type = 'pg_relay.flow';
    IF NOT FOUND THEN
        PERFORM pgrelay._refuse('42704', format('workflow %s is not defined', pgrelay._shown(p_name)), 'Add it with pgrelay_flow.define().');
    ELSIF p_must_be_open AND NOT a.active THEN
        PERFORM pgrelay._open_channel(a.channel, NULL, NULL);  -- raises, with the fix
    END IF;
    RETURN a;
END $$;

-- What define() passes on to the core.
CREATE OR REPLACE FUNCTION pgrelay_flow._user_channel(
    p_name text, p_function regproc, p_settings jsonb, OUT channel text, OUT action text, OUT settings jsonb)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET quote_all_identifiers = off AS $$
BEGIN
    PERFORM pgrelay_flow._require_one_node();
    channel := 'flow:' || pgrelay._new_name('workflow', p_name);
    SELECT format('SELECT pgrelay_flow._pass(%L)', format('%s.%I', pronamespace::regnamespace, proname)) INTO action FROM pg_proc
    WHERE oid = p_function AND prokind = 'f' AND NOT proretset AND prorettype = 'jsonb'::regtype AND oidvectortypes(proargtypes) = 'jsonb';
    IF NOT FOUND THEN
        PERFORM pgrelay._refuse('42P13', format('%s is not a function from jsonb to jsonb', coalesce(p_function::regprocedure::text, 'NULL')),
            'Declare it as: CREATE FUNCTION name(input jsonb) RETURNS jsonb.');
    ELSIF jsonb_typeof(p_settings) <> 'object' THEN
        settings := p_settings;  -- the core says what is wrong
    ELSIF p_settings ?| '{type,concurrency_mode}' THEN
        PERFORM pgrelay._refuse('22023', 'a workflow has no type or concurrency_mode to choose',
            'Leave it out. To limit how many runs advance at once, set max_workers.');
    ELSE
        settings := coalesce(p_settings, '{}') || '{"type": "pg_relay.flow", "concurrency_mode": "channel_payload"}';
    END IF;
END $$;

-- Has the caller's rights, as pgrelay.define() must.
CREATE OR REPLACE FUNCTION pgrelay_flow.define(p_name text, p_function regproc, p_settings jsonb DEFAULT '{}') RETURNS text
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT pgrelay.define(channel, action, settings) FROM pgrelay_flow._user_channel(p_name, p_function, p_settings)
$$;

CREATE OR REPLACE FUNCTION pgrelay_flow._check_key(p_key text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF pgrelay._trim(p_key) = '' OR octet_length(p_key) > 1000 THEN
        PERFORM pgrelay._refuse('22023', format('p_key is blank or too long, at %s bytes', octet_length(p_key)),
            'Give a key of up to 1,000 bytes that names the run, such as order:123.');
    END IF;
END $$;

CREATE OR REPLACE FUNCTION pgrelay_flow._start(p_name text, p_input jsonb, p_key text, p_parent bigint) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    a    pgrelay.actions := pgrelay_flow._workflow(p_name, false);
    v_id bigint := pgrelay._next_id();
    r    pgrelay_flow.runs;
BEGIN
    PERFORM pgrelay_flow._require_one_node(), pgrelay_flow._check_key(p_key);
    -- The insert would wait for a step that has changed the run's row. Under SERIALIZABLE a look would make producers conflict.
    IF p_key IS NOT NULL AND current_setting('transaction_isolation') <> 'serializable' THEN
        SELECT * INTO r FROM pgrelay_flow.runs WHERE event_key = p_key COLLATE "C" AND channel_key = a.channel_key;
    END IF;
    -- Again, if retention has just removed the run that had the key.
    WHILE r.id IS NULL LOOP
        INSERT INTO pgrelay_flow.runs (id, channel_key, name, key, event_key, input, parent_id)
        VALUES (v_id, a.channel_key, substr(a.channel, 6), p_key, coalesce(p_key, 'run:' || v_id), p_input, p_parent)
        ON CONFLICT DO NOTHING RETURNING * INTO r;
        IF FOUND THEN
            PERFORM CASE WHEN a.active THEN pgrelay_flow._post(r, '{"start": true}') ELSE (pgrelay_flow._workflow(p_name, true)).channel_key END;
        ELSE
            SELECT * INTO r FROM pgrelay_flow.runs WHERE event_key = p_key COLLATE "C" AND channel_key = a.channel_key;
            v_id := pgrelay._next_id();
        END IF;
    END LOOP;
    RETURN r.id;
END $$;

CREATE OR REPLACE FUNCTION pgrelay_flow.start(p_name text, p_input jsonb DEFAULT '{}', p_key text DEFAULT NULL) RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
BEGIN
    RETURN pgrelay_flow._start(p_name, p_input, p_key, NULL);
END $$;

CREATE OR REPLACE FUNCTION pgrelay_flow.signal(p_name text, p_key text, p_signal text, p_value jsonb DEFAULT '{}') RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    a        pgrelay.actions := pgrelay_flow._workflow(p_name, false);
    v_signal text := lower(pgrelay._new_name('signal', p_signal));
BEGIN
    PERFORM pgrelay_flow._require_one_node(), pgrelay_flow._check_key(coalesce(p_key, ''));
    -- To wait_for(), NULL is the timeout.
    INSERT INTO pgrelay_flow.signals (id, channel_key, event_key, signal, value)
    VALUES (pgrelay._next_id(), a.channel_key, p_key, v_signal, coalesce(p_value, 'null'));
    -- Also if there is no run: one may be about to commit.
    PERFORM pgrelay._enqueue(a.channel, a.channel_key, false, jsonb_build_object('signal', v_signal)::text, p_key => p_key);
END $$;
