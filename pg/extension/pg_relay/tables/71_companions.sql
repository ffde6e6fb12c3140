-- When the notifier is installed, every role that holds grant_relay() gets the notifier's too. It waits for the commit,
-- because a GRANT inside an extension script would count as part of the extension, and pg_dump would leave it out.
CREATE FUNCTION pgrelay._equip_processors() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pgrelay._set_companion_relay(r.rolname, true)
    FROM pg_proc p, aclexplode(p.proacl) a JOIN pg_roles r ON r.oid = a.grantee
    WHERE p.oid = 'pgrelay._holds_relay()'::regprocedure;
    RETURN NULL;
END
$$;

CREATE CONSTRAINT TRIGGER equip_processors AFTER INSERT ON pgrelay.pg_relay_applications
DEFERRABLE INITIALLY DEFERRED FOR EACH ROW WHEN (NEW.id = 2) EXECUTE FUNCTION pgrelay._equip_processors();
