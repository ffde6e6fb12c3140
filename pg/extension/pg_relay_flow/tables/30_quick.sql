-- The run steps that were quick when last taken; see sharing.sql. Only hints, and not unique, so that no run waits for another.
CREATE TABLE pgrelay_flow.quick_steps (
    channel_key bigint NOT NULL,
    mark        bigint NOT NULL,
    noted_at    timestamptz NOT NULL DEFAULT clock_timestamp()
);
CREATE INDEX quick_steps_mark ON pgrelay_flow.quick_steps (channel_key, mark);
CREATE INDEX quick_steps_noted ON pgrelay_flow.quick_steps (noted_at);

-- A step that was taken in its pass's transaction, and has yet to be recorded.
CREATE TYPE pgrelay_flow._taken AS (n integer, name text, after_catch boolean, result jsonb, started_at timestamptz, finished_at timestamptz);
