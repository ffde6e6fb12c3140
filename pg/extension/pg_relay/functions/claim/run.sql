-- Running SQL actions. These routines have the caller's rights and search_path, because the action must,
-- so every name in them is qualified.

-- The caller's search_path without our schema, which "$user" would name for the role pgrelay.
CREATE OR REPLACE FUNCTION pgrelay._relay_action_path() RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT coalesce(pg_catalog.string_agg(m[1], ', '), '""')
    FROM pg_catalog.regexp_matches(pg_catalog.current_setting('search_path'), E'(?:"[^"]*")+|[^,\\s]+', 'g') m
    WHERE pg_catalog.lower(m[1]) NOT IN ('pgrelay', '"pgrelay"')
      AND (m[1] NOT IN ('"$user"', '$user') OR current_user <> 'pgrelay')
$$;

-- Undoes what an action may have left in a worker's session, apart from its role: that must be reset first.
CREATE OR REPLACE FUNCTION pgrelay._relay_clean(p_path text) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    RESET ALL;
    UNLISTEN *;
    DEALLOCATE ALL;
    EXECUTE 'CLOSE ALL';
    DISCARD TEMP;
    RETURN pg_catalog.pg_advisory_unlock_all() IS NOT NULL AND pg_catalog.set_config('search_path', p_path, false) IS NOT NULL;
END $$;

-- A worker's fast path: runs events in turn, each in a transaction of its own, until p_limit have run, p_budget is
-- spent, one fails or another worker has it. done holds what _relay_succeed() says of each success, and rest the other results.
-- Events missing from both were not tried.
--
-- A cancel is not recorded here but reported as 'interrupted': only the Processor knows whether it sent it.
-- PL/pgSQL prepares every expression anew in each transaction, so the path of a success has as few as will do.
CREATE OR REPLACE PROCEDURE pgrelay._relay_run(
    p_channel_key bigint, p_ids bigint[], p_limit integer, p_mode text, p_floor pgrelay._position, p_path text,
    p_budget interval, INOUT done bigint[], INOUT rest json, INOUT interruption text)
LANGUAGE plpgsql AS $$
DECLARE
    v_until   timestamp with time zone := pg_catalog.statement_timestamp() + p_budget;
    v_numbers integer := 4 * p_limit;
    v_id      bigint;
    v_changes bigint;
    v_action  pg_catalog.text;
    v_order   pg_catalog.text;
    v_acting  boolean := pgrelay._relay_clean(p_path);
    v_replies boolean := pg_catalog.cardinality(p_ids) = 1 OR pgrelay._relay_may_reply(p_ids);
    v_others  pgrelay._result[];
    v_taken   bigint[];
    v_detail  pg_catalog.text;
    v_hint    pg_catalog.text;
    v_context pg_catalog.text;
    c         pgrelay._claim;
    r         pgrelay._result;
BEGIN
    SELECT s.changes, s.action, nullif(s.concurrency_mode, 'concurrent') INTO v_changes, v_action, v_order
    FROM pgrelay._relay_settings(p_channel_key, p_mode) s;

    FOREACH v_id IN ARRAY p_ids LOOP
        c := CASE WHEN v_changes IS NOT NULL THEN pgrelay._relay_claim_quickly(v_id, p_channel_key, v_changes, v_order, p_floor) END;
        IF c.id IS NULL THEN
            v_taken := pgrelay._relay_taken(v_id, p_ids);
            EXIT WHEN v_taken IS NOT NULL;
            c := pgrelay._relay_claim(v_id, p_mode, p_floor, NULL, true);
            IF c.status IS NOT NULL THEN
                v_others := pg_catalog.array_append(v_others, ROW(v_id, c.status, c.log_id, NULL, NULL, NULL)::pgrelay._result);
                COMMIT;
                EXIT WHEN c.status = 'throttled' OR pg_catalog.clock_timestamp() > v_until;
                CONTINUE;
            END IF;
        END IF;

        BEGIN
            v_acting := pg_catalog.set_config('pgrelay.event', v_id::pg_catalog.text, true) IS NOT NULL;
            -- A warning's context quotes this, which tells the Processor whose it is. The semicolon keeps it out of pg_stat_statements.
            EXECUTE pg_catalog.concat('/*pgrelay event ', v_id, '*/;', coalesce(c.action, v_action)) USING c.payload;
            SET CONSTRAINTS ALL IMMEDIATE;
            RESET ROLE;
            v_acting := NOT pgrelay._relay_clean(p_path);
            done := pg_catalog.array_cat(done, CASE WHEN v_replies OR c.first_id <> v_id
                                                    THEN pgrelay._relay_succeed(c) ELSE pgrelay._relay_log_success(c) END);
        EXCEPTION
            WHEN query_canceled THEN
                GET STACKED DIAGNOSTICS v_detail = PG_EXCEPTION_DETAIL, v_hint = PG_EXCEPTION_HINT, v_context = PG_EXCEPTION_CONTEXT;
                interruption := CASE WHEN v_acting THEN pgrelay._legible(SQLERRM) END;
                r := ROW(v_id, 'interrupted', NULL, SQLSTATE, NULL, pgrelay._relay_elapsed(c))::pgrelay._result;
                EXIT;
            WHEN OTHERS OR assert_failure THEN
                GET STACKED DIAGNOSTICS v_detail = PG_EXCEPTION_DETAIL, v_hint = PG_EXCEPTION_HINT, v_context = PG_EXCEPTION_CONTEXT;
                -- A conflict over our own bookkeeping, or with define(), is not the event's fault, and costs it nothing.
                r := CASE WHEN NOT v_acting AND SQLSTATE LIKE '40%' OR pgrelay._relay_outdated(v_id, coalesce(c.action, v_action))
                     THEN ROW(v_id, 'interrupted', NULL, SQLSTATE, NULL, NULL)::pgrelay._result
                     ELSE pgrelay._relay_record(v_id, CASE WHEN v_acting THEN 'raised' ELSE 'post_process_error' END,
                                                pgrelay._relay_elapsed(c), SQLSTATE, SQLERRM, NULL) END;
                PERFORM pgrelay._relay_record_diagnostics(r, v_detail, v_hint, v_context);
                EXIT;
        END;
        COMMIT;
        EXIT WHEN pg_catalog.cardinality(done) >= v_numbers OR pg_catalog.clock_timestamp() > v_until;
    END LOOP;

    IF r.id IS NOT NULL THEN
        IF r.status = 'interrupted' THEN
            ROLLBACK;
        END IF;
        PERFORM pgrelay._relay_clean(p_path);
        COMMIT;
        v_others := pg_catalog.array_append(v_others, r);
    ELSIF v_taken IS NOT NULL THEN
        v_others := pg_catalog.array_cat(v_others, ARRAY(
            SELECT ROW(id, 'skipped', NULL, NULL, NULL, NULL)::pgrelay._result FROM pg_catalog.unnest(v_taken) id));
    END IF;
    rest := pg_catalog.to_json(v_others);
    -- The Processor records an interruption, so its diagnostics go along.
    IF interruption IS NOT NULL THEN
        rest := pg_catalog.jsonb_set(rest::pg_catalog.jsonb, '{-1,diagnostics}', pg_catalog.jsonb_build_object(
            'detail', pgrelay._legible(pg_catalog.left(v_detail, 2000)), 'hint', pgrelay._legible(pg_catalog.left(v_hint, 2000)),
            'context', pgrelay._legible(pg_catalog.left(v_context, 20000))))::pg_catalog.json;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION pgrelay._relay_elapsed(c pgrelay._claim) RETURNS double precision
LANGUAGE sql AS $$ SELECT pg_catalog.date_part('epoch', pg_catalog.clock_timestamp() - c.started_at) * 1000 $$;

-- Runs a batch in the caller's transaction, with no savepoints. Any failure fails the call; the worker then runs
-- the events one by one, and only those runs count.
CREATE OR REPLACE FUNCTION pgrelay._relay_run_batch(
    p_channel_key bigint, p_ids bigint[], p_limit integer, p_mode text, p_floor pgrelay._position, p_path text,
    OUT done bigint[], OUT rest json)
LANGUAGE plpgsql AS $$
DECLARE
    v_acting   boolean := NOT pgrelay._relay_clean(p_path);
    v_claims   pgrelay._claim[] := CASE WHEN pg_catalog.cardinality(p_ids) <= p_limit
                                        THEN pgrelay._relay_claim_batch_quickly(p_channel_key, p_ids, p_mode) END;
    v_others   pgrelay._result[];
    v_ended    timestamp with time zone[] := '{}';
    v_prepared pg_catalog.text;
    c          pgrelay._claim;
BEGIN
    IF v_claims IS NULL THEN
        v_claims := '{}';
        -- An aggregate would hold one more copy of large payloads.
        FOR c IN SELECT * FROM pgrelay._relay_claim_batch(p_channel_key, p_ids, p_limit, p_mode, p_floor, NULL) LOOP
            IF c.status IS NULL THEN
                v_claims := pg_catalog.array_append(v_claims, c);
            ELSE
                v_others := pg_catalog.array_append(v_others, ROW(c.id, c.status, c.log_id, NULL, NULL, NULL)::pgrelay._result);
            END IF;
        END LOOP;
    END IF;
    rest := pg_catalog.to_json(v_others);

    -- For workflows, which must know whose transaction they are in.
    PERFORM pg_catalog.set_config('pgrelay.transaction', 'batch', true);
    -- Parsing and planning is half the cost of a small action, so a lone statement is prepared for the batch.
    IF pg_catalog.cardinality(v_claims) >= 16 AND (v_claims[1]).action ~* E'^\\s*(select|insert|update|delete|with)\\M[^;]*;?\\s*$' THEN
        v_prepared := (v_claims[1]).action;
        EXECUTE 'PREPARE pgrelay_action(pg_catalog.text) AS ' || v_prepared;
    END IF;
    FOREACH c IN ARRAY v_claims LOOP
        v_acting := pg_catalog.set_config('pgrelay.event', c.id::pg_catalog.text, true) IS NOT NULL;
        IF c.action = v_prepared AND pg_catalog.octet_length(c.payload) <= 1024 THEN
            EXECUTE 'EXECUTE pgrelay_action(' || pg_catalog.quote_literal(c.payload) || ')';
        ELSE
            EXECUTE c.action USING c.payload;
        END IF;
        v_ended := pg_catalog.array_append(v_ended, pg_catalog.clock_timestamp());
    END LOOP;
    IF v_acting THEN
        SET CONSTRAINTS ALL IMMEDIATE;
        RESET ROLE;
        PERFORM pgrelay._relay_clean(p_path);
        done := pgrelay._relay_succeed_batch(v_claims, v_ended);
    END IF;
END $$;

-- Runs one event in the caller's own transaction and session, and leaves their role and search_path as they were.
CREATE OR REPLACE FUNCTION pgrelay.process_one(p_id bigint, p_mode text DEFAULT 'single')
RETURNS TABLE (channel text, outcome text, log_id bigint) LANGUAGE plpgsql AS $$
DECLARE
    v_path        pg_catalog.text := pg_catalog.current_setting('search_path');
    v_action_path pg_catalog.text := pgrelay._relay_action_path();
    v_role        pg_catalog.text := pg_catalog.current_setting('role');
    v_acting      boolean := true;
    v_detail      pg_catalog.text;
    v_hint        pg_catalog.text;
    v_context     pg_catalog.text;
    c             pgrelay._claim := pgrelay._relay_claim(p_id, p_mode, NULL, NULL, true);
    r             pgrelay._result := ROW(p_id, c.status, c.log_id, NULL, NULL, NULL)::pgrelay._result;
BEGIN
    IF c.status IS NULL THEN
        BEGIN
            PERFORM pg_catalog.set_config('search_path', v_action_path, true), pg_catalog.set_config('pgrelay.transaction', 'caller', true),
                    pg_catalog.set_config('pgrelay.event', p_id::pg_catalog.text, true);
            EXECUTE c.action USING c.payload;
            -- Rolled back, so that constraints stay deferred for the rest of the caller's transaction.
            BEGIN
                SET CONSTRAINTS ALL IMMEDIATE;
                RAISE SQLSTATE 'RL000';
            EXCEPTION WHEN SQLSTATE 'RL000' THEN
                v_acting := false;
            END;
            PERFORM pg_catalog.set_config('role', v_role, false) WHERE pg_catalog.current_setting('role') <> v_role;
            -- For the session only if the action has changed it, which it may have done for the session.
            PERFORM pg_catalog.set_config('search_path', v_path, pg_catalog.current_setting('search_path') = v_action_path),
                    pg_catalog.set_config('pgrelay.event', '', true);
            r.log_id := (pgrelay._relay_succeed(c))[2];
            r.status := 'ok';
        EXCEPTION WHEN OTHERS OR assert_failure OR query_canceled THEN
            GET STACKED DIAGNOSTICS v_detail = PG_EXCEPTION_DETAIL, v_hint = PG_EXCEPTION_HINT, v_context = PG_EXCEPTION_CONTEXT;
            IF pgrelay._relay_outdated(p_id, c.action) THEN
                PERFORM pgrelay._relay_release(ARRAY[p_id]);
                r.status := 'skipped';
            ELSE
                r := pgrelay._relay_record(p_id, CASE WHEN v_acting THEN 'raised' ELSE 'post_process_error' END,
                                           pgrelay._relay_elapsed(c), SQLSTATE, SQLERRM, NULL);
                PERFORM pgrelay._relay_record_diagnostics(r, v_detail, v_hint, v_context);
            END IF;
        END;
    END IF;
    RETURN QUERY SELECT c.channel, CASE r.status WHEN 'throttled' THEN 'skipped' WHEN 'max_retries_exceeded' THEN 'error'
                                   WHEN 'post_process_error' THEN 'error' WHEN 'cancelled' THEN 'skipped' ELSE r.status END, r.log_id;
END $$;
