-- What the administrator defined. Processors only lock these rows, so a replicated edit never meets one of theirs.
CREATE TABLE pgrelay.schedules (
    name         text PRIMARY KEY,
    cron         text NOT NULL,
    timezone     text NOT NULL,
    channel      text NOT NULL,  -- no foreign key: a schedule outlives its channel, and skips its ticks meanwhile
    payload      text,
    revision     uuid NOT NULL DEFAULT gen_random_uuid(),  -- changes with the timing, which voids earlier progress
    first_run_at timestamptz NOT NULL
);
CREATE UNIQUE INDEX schedules_name_key ON pgrelay.schedules (lower(name));

-- How far each node has fired each schedule. A node writes and deletes only its own rows, so that replication finds
-- no conflict when the coordinator moves. The row that has got furthest counts.
CREATE TABLE pgrelay.schedule_progress (
    revision    uuid NOT NULL,
    node_id     integer NOT NULL,
    next_run_at timestamptz NOT NULL,
    last_run_at timestamptz,
    last_error  text,
    PRIMARY KEY (revision, node_id)
);
