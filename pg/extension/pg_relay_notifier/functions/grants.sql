-- Bundles of rights, kept as pg_relay keeps its own. A Processor may send too, because SQL actions run as its role.
CREATE OR REPLACE FUNCTION pgrelay_notifier._bundle(p_name text) RETURNS SETOF regprocedure
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT oid::regprocedure FROM pg_proc
    WHERE pronamespace = 'pgrelay_notifier'::regnamespace
      AND proname = ANY ('{send_email,send_webhook,status,cancel}' || CASE p_name
          WHEN 'relay' THEN '{interface_version,fetch,set_status,debug_log,classify_webhook_response,_relay_classifier}'::name[]
          WHEN 'admin' THEN '{set_profile,drop_profile,list_profiles,list_debug_lines}' END)
$$;

CREATE OR REPLACE FUNCTION pgrelay_notifier._holds_relay() RETURNS void LANGUAGE sql AS '';

CREATE OR REPLACE FUNCTION pgrelay_notifier.grant_relay(p_role text DEFAULT 'pgrelay') RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$ SELECT pgrelay._set_bundle('pgrelay_notifier', 'relay', p_role, true) $$;

CREATE OR REPLACE FUNCTION pgrelay_notifier.revoke_relay(p_role text DEFAULT 'pgrelay') RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$ SELECT pgrelay._set_bundle('pgrelay_notifier', 'relay', p_role, false) $$;

CREATE OR REPLACE FUNCTION pgrelay_notifier._holds_sender() RETURNS void LANGUAGE sql AS '';

CREATE OR REPLACE FUNCTION pgrelay_notifier.grant_sender(p_role text) RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$ SELECT pgrelay._set_bundle('pgrelay_notifier', 'sender', p_role, true) $$;

CREATE OR REPLACE FUNCTION pgrelay_notifier.revoke_sender(p_role text) RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$ SELECT pgrelay._set_bundle('pgrelay_notifier', 'sender', p_role, false) $$;

CREATE OR REPLACE FUNCTION pgrelay_notifier._holds_admin() RETURNS void LANGUAGE sql AS '';

CREATE OR REPLACE FUNCTION pgrelay_notifier.grant_admin(p_role text) RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$ SELECT pgrelay._set_bundle('pgrelay_notifier', 'admin', p_role, true) $$;

CREATE OR REPLACE FUNCTION pgrelay_notifier.revoke_admin(p_role text) RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$ SELECT pgrelay._set_bundle('pgrelay_notifier', 'admin', p_role, false) $$;
