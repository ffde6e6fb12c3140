-- Rights that an upgrade hands back when it commits; empty at all other times. A GRANT inside an
-- extension script would count as part of the extension, and pg_dump would leave it out.
CREATE TABLE pgrelay._pending_grants (
    routine      oid     NOT NULL,
    grantee      oid     NOT NULL, -- 0 is PUBLIC
    is_granted   boolean NOT NULL,
    is_grantable boolean NOT NULL,
    PRIMARY KEY (routine, grantee, is_grantable)
);

CREATE FUNCTION pgrelay._apply_pending_grant() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    EXECUTE format(
        CASE WHEN NOT NEW.is_granted THEN 'REVOKE EXECUTE ON ROUTINE %s FROM %s'
             WHEN NEW.is_grantable THEN 'GRANT EXECUTE ON ROUTINE %s TO %s WITH GRANT OPTION'
             ELSE 'GRANT EXECUTE ON ROUTINE %s TO %s' END,
        NEW.routine::regprocedure,
        CASE NEW.grantee WHEN 0 THEN 'PUBLIC' ELSE NEW.grantee::regrole::text END);
    DELETE FROM pgrelay._pending_grants WHERE routine = NEW.routine AND grantee = NEW.grantee;
    RETURN NULL;
END
$$;

CREATE CONSTRAINT TRIGGER apply_at_commit AFTER INSERT ON pgrelay._pending_grants
DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION pgrelay._apply_pending_grant();
