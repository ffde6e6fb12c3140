-- A workflow itself is only its channel, whose action names the function.
CREATE TABLE pgrelay_flow.runs (
    id          bigint PRIMARY KEY,
    channel_key bigint NOT NULL,
    parent_id   bigint,
    started_at  timestamptz NOT NULL DEFAULT clock_timestamp(),
    finished_at timestamptz,
    -- The transaction that has claimed an event of this run, and so may read and change its steps.
    xact        xid8,
    -- Of a failed run: the step whose failure ended it, or 0 for an error of the function's own. NULL if no pass got that far.
    failed_step integer,
    name        text NOT NULL,
    key         text,
    -- The key of its events, which keeps them in order: key, or run:<id>.
    event_key   text COLLATE "C" NOT NULL,
    status      text NOT NULL DEFAULT 'running',
    -- 'due' from when a cancel is heard until RF002 is raised, and then 'raised'; see cancel.sql.
    cancel      text,
    waiting_for text,
    error       text,
    input       jsonb,
    result      jsonb,
    UNIQUE (event_key, channel_key)
) WITH (fillfactor = 80, autovacuum_vacuum_scale_factor = 0.02, vacuum_truncate = false);
-- Inverted, so that only list_runs() matches it. Without statistics the planner would also take it to find a run by its key.
CREATE INDEX runs_workflow ON pgrelay_flow.runs ((~channel_key), id);
CREATE INDEX runs_finished ON pgrelay_flow.runs (finished_at) WHERE finished_at IS NOT NULL;
-- An expression on status would rule out HOT updates of a run that merely goes from running to waiting.
CREATE INDEX runs_failed ON pgrelay_flow.runs (id) WHERE error IS NOT NULL;

-- Apart from runs, so that cancel() waits for no step.
CREATE TABLE pgrelay_flow.cancels (run_id bigint PRIMARY KEY);

-- Signals that no wait has taken yet. They go by key, since one may come before its run.
CREATE TABLE pgrelay_flow.signals (
    id          bigint NOT NULL,
    channel_key bigint NOT NULL,
    sent_at     timestamptz NOT NULL DEFAULT clock_timestamp(),
    event_key   text COLLATE "C" NOT NULL,
    signal      text COLLATE "C" NOT NULL,
    value       jsonb NOT NULL,
    PRIMARY KEY (event_key, channel_key, signal, id)
) WITH (autovacuum_vacuum_scale_factor = 0.02, vacuum_truncate = false);
CREATE INDEX signals_sent ON pgrelay_flow.signals (sent_at);
