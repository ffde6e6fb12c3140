CREATE TABLE pgrelay.action_types (
    action_type text PRIMARY KEY,
    description text,
    active      boolean NOT NULL DEFAULT true,
    run_order   integer
);
CREATE UNIQUE INDEX action_types_name ON pgrelay.action_types (lower(action_type));

INSERT INTO pgrelay.action_types (action_type, description, run_order) VALUES
    ('sql',                 'Run a SQL statement; $1 is the payload', 1),
    ('pg_relay.reload',     'Reload every Processor', 0),
    ('pg_relay.file_spool', 'Write the payload to a file on the Processor''s host', 1),
    ('pg_relay.health',     'Record a snapshot of a Processor''s health', 0);

CREATE TRIGGER restore_builtin BEFORE INSERT ON pgrelay.action_types FOR EACH ROW
    WHEN (NEW.action_type IN ('sql', 'notify') OR starts_with(NEW.action_type, 'pg_relay.'))
    EXECUTE FUNCTION pgrelay._restore_builtin('action_type');

CREATE TABLE pgrelay.actions (
    channel          text PRIMARY KEY,
    action           text NOT NULL,
    -- The functions keep this reference. A foreign key would fail a parallel pg_restore of the extension.
    action_type      text NOT NULL DEFAULT 'sql',
    active           boolean NOT NULL DEFAULT true,
    notes            text,
    max_retries      integer NOT NULL DEFAULT 0 CHECK (max_retries BETWEEN 0 AND 99),
    concurrency_mode text NOT NULL DEFAULT 'concurrent'
                     CHECK (concurrency_mode IN ('concurrent', 'channel', 'channel_payload')),
    node_restricted  boolean NOT NULL DEFAULT false,
    created_at       timestamptz NOT NULL DEFAULT now(),
    updated_at       timestamptz NOT NULL DEFAULT now(),
    paused           boolean NOT NULL DEFAULT false,
    batch_size       integer NOT NULL DEFAULT 1,
    timeout          interval,
    priority         integer NOT NULL DEFAULT 0,
    max_workers      integer,
    rate_limit       integer,
    rate_period      interval NOT NULL DEFAULT '1 second',
    retry_delays     interval[],
    retry_on         text[],
    on_failure       text,
    -- A hash of the lower-cased name. Events refer to it, so they outlive the registration and its letter case.
    channel_key      bigint NOT NULL UNIQUE
);
CREATE UNIQUE INDEX actions_name ON pgrelay.actions (lower(channel));

-- Carries request_health()'s events; list() leaves it out.
INSERT INTO pgrelay.actions (channel, action, action_type, notes, channel_key)
VALUES ('pg_relay.health', '', 'pg_relay.health', 'Built in', hashtextextended('pg_relay.health', 0));

CREATE TRIGGER restore_builtin BEFORE INSERT ON pgrelay.actions FOR EACH ROW
    WHEN (NEW.channel = 'pg_relay.health')
    EXECUTE FUNCTION pgrelay._restore_builtin('channel');
