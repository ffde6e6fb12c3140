-- The routines of a pass, which a channel's role gets too. They reach only the run whose event the transaction has claimed.
CREATE OR REPLACE FUNCTION pgrelay_flow._pass_routines() RETURNS SETOF text
LANGUAGE sql IMMUTABLE AS $$
    SELECT unnest('{run,step,spawn,await,map,request,call,sleep,wait_for}'::text[]
        || '{_pass,_open,_execute,_ran,_replay,_pile,_step,_due_in,_checked_arg,_halt_at,_stop,_rehearse,_pretend}'::text[]
        || '{_has_handler,_names_handler,_may_begin,_send,_obey,_mark,_is_quick,_was_quick,_note_slow,_take,_try}'::text[])
$$;

-- Which bundles of rights hold each routine, as in pg_relay.
CREATE OR REPLACE FUNCTION pgrelay_flow._rights() RETURNS TABLE (routine text, bundles text)
LANGUAGE sql IMMUTABLE AS $$
    SELECT unnest(routines::text[]), bundles FROM (VALUES
        ('{start,signal}',                  'relay user producer worker'),
        ('{status,steps,list_runs}',        'relay user monitor'),
        ('{report_steps,report_runs,report_run_of}', 'monitor'),
        ('{cancel}',                        'relay user'),
        ('{define,_user_channel,retry,hasten}', 'user'),
        ('{grant_relay,grant_user,grant_producer,grant_monitor,grant_worker}', ''),
        ('{revoke_relay,revoke_user,revoke_producer,revoke_monitor,revoke_worker}', '')) r (routines, bundles)
    UNION ALL SELECT pgrelay_flow._pass_routines(), 'relay user'
$$;

CREATE OR REPLACE FUNCTION pgrelay_flow._bundle(p_name text) RETURNS SETOF regprocedure
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT p.oid::regprocedure
    FROM pgrelay_flow._rights() r JOIN pg_proc p ON p.proname = r.routine::name
    WHERE p.pronamespace = 'pgrelay_flow'::regnamespace AND p_name = ANY (string_to_array(r.bundles, ' '))
$$;

CREATE OR REPLACE FUNCTION pgrelay_flow._role_rights() RETURNS SETOF regprocedure
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT oid::regprocedure FROM pg_proc WHERE pronamespace = 'pgrelay_flow'::regnamespace AND proname IN (SELECT pgrelay_flow._pass_routines()::name)
$$;
