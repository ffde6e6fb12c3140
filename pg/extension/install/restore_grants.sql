SET CONSTRAINTS pgrelay.apply_at_commit DEFERRED;

WITH old_grant AS (
    SELECT * FROM jsonb_to_recordset(current_setting('{{.Name}}.old_grants')::jsonb)
        AS g (proname name, grantee oid, is_grantable boolean)
), old_bundle AS (
    SELECT * FROM jsonb_to_recordset(current_setting('{{.Name}}.old_bundles')::jsonb) AS b (marker name, proname name)
), routine AS (
    SELECT oid, proname, proowner, oid <> ALL (current_setting('{{.Name}}.old_objects')::oid[]) AS is_new
    FROM pg_proc WHERE pronamespace = '{{.Schema}}'::regnamespace
), wanted AS (
    -- A routine that was created anew gets back what it had.
    SELECT r.oid, g.grantee, g.is_grantable
    FROM routine r JOIN old_grant g USING (proname)
    WHERE r.is_new AND g.grantee <> r.proowner
    UNION
    -- Holders of a bundle get what has joined it, but not what was revoked from them by hand.
    SELECT r.oid, holder.grantee, false
    FROM routine marker
    JOIN old_grant holder USING (proname)
    CROSS JOIN {{.Schema}}._bundle(substring(marker.proname FROM '^_holds_(.*)')) member
    JOIN routine r ON r.oid = member
    WHERE marker.proname ^@ '_holds_' AND holder.grantee <> r.proowner
      AND (marker.proname, r.proname) NOT IN (SELECT * FROM old_bundle)
)
INSERT INTO pgrelay._pending_grants (routine, grantee, is_granted, is_grantable)
SELECT oid, grantee, true, is_grantable FROM wanted
UNION ALL
-- A public routine that had been closed stays closed.
SELECT r.oid, 0, false, false
FROM routine r JOIN old_grant g USING (proname)
WHERE r.is_new
GROUP BY r.oid HAVING bool_and(g.grantee <> 0);
