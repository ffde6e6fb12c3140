CREATE TABLE pgrelay_flow.steps (
    run_id      bigint NOT NULL,
    n           integer NOT NULL,  -- in the order in which they began
    attempts    integer NOT NULL DEFAULT 0,
    started_at  timestamptz NOT NULL DEFAULT clock_timestamp(),
    finished_at timestamptz,
    -- On the workflow's own channel: the event that carries out a run step, or the timer of a sleep or a wait.
    event_id    bigint,
    due_at      timestamptz,
    -- The serial of the item whose end is the step's.
    goal        integer,
    -- The first step after an exception was caught. It may undo earlier ones.
    after_catch boolean NOT NULL,
    -- A step of a handler that will go on to raise. A cancel leaves it alone.
    undoes      boolean NOT NULL DEFAULT false,
    name        text NOT NULL,     -- of a wait, its signal's
    kind        text NOT NULL,
    -- 'pending', 'ok', 'error' or 'cancelled'; or 'again', which retry() makes of a failure.
    status      text NOT NULL DEFAULT 'pending',
    error       text,
    sql         text,
    arg         jsonb,
    result      jsonb,
    PRIMARY KEY (run_id, n)
) WITH (fillfactor = 90, autovacuum_vacuum_scale_factor = 0.02, vacuum_truncate = false);

-- What a step waits to hear from: its event, the events of a map, or the run that it has called.
CREATE TABLE pgrelay_flow.items (
    id       bigint PRIMARY KEY,
    run_id   bigint NOT NULL,
    step     integer NOT NULL,
    place    integer NOT NULL,
    -- Counts a step's items as they end. A counter on the step would leave a long chain of versions under an old snapshot.
    serial   integer,
    attempts integer,
    status   text,
    error    text,
    result   jsonb
) WITH (autovacuum_vacuum_scale_factor = 0.02, vacuum_truncate = false);
CREATE INDEX items_step ON pgrelay_flow.items (run_id, step, serial);
