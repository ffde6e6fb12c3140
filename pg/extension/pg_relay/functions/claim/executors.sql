-- What carries out each action type. The engine tells types apart here, and nowhere else.

-- 'transaction': a worker runs a statement in the claim's transaction.
-- 'held': a worker delivers the event itself, and holds the claim's transaction open meanwhile.
-- 'script': a Processor runs it on a lease, as it does the held type notify where the profile has in_flight.
-- 'external': an application's worker takes a lease, and Processors leave the event alone.
-- NULL for a type that users have registered, whose events end as unsupported_action_type.
CREATE OR REPLACE FUNCTION pgrelay._executor(p_action_type text) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN p_action_type IN ('sql', 'pg_relay.flow', 'pg_relay.reload', 'pg_relay.topic') THEN 'transaction'
                WHEN p_action_type IN ('notify', 'pg_relay.file_spool', 'pg_relay.health') THEN 'held'
                WHEN p_action_type = 'pg_relay.script' THEN 'script'
                WHEN p_action_type = 'pg_relay.app' THEN 'external' END
$$;

-- Whether the action is a statement for a worker, which a role's function can run.
CREATE OR REPLACE FUNCTION pgrelay._is_statement(p_action_type text) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$ SELECT p_action_type IN ('sql', 'pg_relay.flow') $$;

-- How many of a channel's deliveries one Processor may have under way on leases; 0 if they are held, or it has none.
CREATE OR REPLACE FUNCTION pgrelay._in_flight(p_action_type text, p_channel text) RETURNS integer
LANGUAGE plpgsql STABLE AS $$
DECLARE
    v_hook  regproc;
    v_sends integer;
BEGIN
    IF pgrelay._is_notifier_channel(p_channel, p_action_type) THEN
        v_hook := pgrelay._hook(to_regnamespace('pgrelay_notifier'), '_in_flight(text)');
    END IF;
    IF v_hook IS NOT NULL THEN
        EXECUTE format('SELECT %s($1)', v_hook) INTO v_sends USING p_channel;
    END IF;
    RETURN coalesce(v_sends, 0);
END $$;

-- The Processor's actor that runs a channel's events on leases; NULL if its workers run them.
CREATE OR REPLACE FUNCTION pgrelay._lessee(p_action_type text, p_in_flight integer) RETURNS text
LANGUAGE sql IMMUTABLE AS $$ SELECT CASE WHEN p_action_type = 'pg_relay.script' THEN 'scripts' WHEN p_in_flight > 0 THEN 'courier' END $$;

-- The type under which a lessee is admitted. The courier has one of its own, because workers deliver notify too.
CREATE OR REPLACE FUNCTION pgrelay._lease_type(p_lessee text) RETURNS text
LANGUAGE sql IMMUTABLE AS $$ SELECT CASE p_lessee WHEN 'scripts' THEN 'pg_relay.script' ELSE 'pg_relay.courier' END $$;

-- Whether the type's events are owned by leases, and not by transactions.
CREATE OR REPLACE FUNCTION pgrelay._runs_on_leases(p_action_type text) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$ SELECT coalesce(p_action_type IN ('pg_relay.app', 'pg_relay.courier', 'pg_relay.script'), false) $$;

-- Whether Processors leave the type's events alone.
CREATE OR REPLACE FUNCTION pgrelay._is_external(p_action_type text) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$ SELECT pgrelay._executor(p_action_type) IS NOT DISTINCT FROM 'external' $$;

-- What the executor is given: for 'transaction', the statement.
CREATE OR REPLACE FUNCTION pgrelay._executor_input(p_action_type text, p_action text) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE p_action_type WHEN 'pg_relay.reload' THEN 'SELECT pgrelay.request_reload()'
                              WHEN 'pg_relay.topic' THEN 'SELECT pgrelay._relay_fan_out()' ELSE p_action END
$$;

-- A workflow's action, which is told if each step needs a transaction to itself. Shared steps would escape a rate limit. They
-- also leave every constraint deferred, which changes what a step sees of a trigger that is INITIALLY IMMEDIATE.
CREATE OR REPLACE FUNCTION pgrelay._pass_statement(p_channel_key bigint, p_action text) RETURNS text
LANGUAGE plpgsql STABLE SET jit = off AS $$
BEGIN
    PERFORM FROM pgrelay.actions WHERE channel_key = p_channel_key AND rate_limit IS NULL
      AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgdeferrable AND NOT tginitdeferred AND NOT tgisinternal);
    RETURN CASE WHEN FOUND THEN p_action ELSE 'SET LOCAL pgrelay.transaction = step; ' || p_action END;
END $$;

-- Whether the type is for a caller that delivers p_delivers or, if that is NULL, runs statements. The latter also
-- gets the events that nothing carries out, in order to close them.
CREATE OR REPLACE FUNCTION pgrelay._is_for(p_action_type text, p_delivers text) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN pgrelay._executor(p_action_type) <> 'transaction' THEN p_action_type END IS NOT DISTINCT FROM
           CASE p_delivers WHEN 'pg_relay.courier' THEN 'notify' ELSE p_delivers END
$$;
