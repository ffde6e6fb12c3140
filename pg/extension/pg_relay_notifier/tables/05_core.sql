-- What the notifier changes in pg_relay.

-- Each calls the other's private routines, so both need one owner.
DO $$
BEGIN
    EXECUTE format('ALTER SCHEMA pgrelay_notifier OWNER TO %s', (SELECT nspowner::regrole FROM pg_namespace WHERE nspname = 'pgrelay'));
END
$$;

INSERT INTO pgrelay.action_types (action_type, description, run_order)
SELECT 'notify', 'Send a mail or a webhook through pg_relay_notifier', 1
WHERE NOT EXISTS (SELECT FROM pgrelay.action_types WHERE action_type = 'notify');

-- Finds a notification's attempts. It is made here so that a database without the notifier does not pay for it.
CREATE INDEX IF NOT EXISTS log_chains ON pgrelay.log (first_id) WHERE first_id <> queue_id;

-- Registering afresh is what hands the Processors their rights, also after an earlier notifier was dropped.
SET CONSTRAINTS pgrelay.equip_processors DEFERRED;
DELETE FROM pgrelay.pg_relay_applications WHERE id = 2;
