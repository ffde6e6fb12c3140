-- What a step function is told of a step that has begun.
CREATE TYPE pgrelay_flow._card AS (n integer, status text, result jsonb, error text);

-- The cards that one cursor deals; see _pile().
CREATE TYPE pgrelay_flow._stack AS (pile text, cards pgrelay_flow._card[]);

-- What a pass starts from. NULL stands for no pass.
CREATE TYPE pgrelay_flow._deck AS (
    run        bigint,
    input      jsonb,
    stacks     pgrelay_flow._stack[],
    last       integer,  -- the number of the latest step, if any
    shares_key bigint,   -- the channel's key, if the run's steps may share a transaction
    quick      bigint[]  -- the marks of some of the workflow's quick steps, which saves a look for each
);

-- What a pass ends with.
CREATE TYPE pgrelay_flow._command AS (
    kind        text,     -- that of the step to begin; or 'wait', 'return' or 'fail'
    step        text,
    after_catch boolean,
    target      text,     -- the step's statement, channel, profile or workflow
    arg         jsonb,    -- the step's argument, payloads, request, input or due time; or what the function returned
    doomed      boolean,  -- the function will raise an error whatever its steps do; NULL until a rehearsal tells
    n           integer,  -- the step to wait for; of a failure that a handler could have caught, as runs.failed_step
    sqlstate    text,
    error       text
);
