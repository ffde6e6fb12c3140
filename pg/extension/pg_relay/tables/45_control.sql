CREATE TABLE pgrelay.processor_control (
    id            boolean PRIMARY KEY DEFAULT true CHECK (id),
    reload_token  uuid NOT NULL DEFAULT gen_random_uuid(),
    desired_state text NOT NULL DEFAULT 'running' CHECK (desired_state IN ('running', 'paused')),
    pause_until   timestamptz,
    updated_at    timestamptz NOT NULL DEFAULT now(),
    updated_by    text NOT NULL DEFAULT session_user
);
INSERT INTO pgrelay.processor_control DEFAULT VALUES;

CREATE TRIGGER restore_builtin BEFORE INSERT ON pgrelay.processor_control FOR EACH ROW
    EXECUTE FUNCTION pgrelay._restore_builtin('id');

CREATE TABLE pgrelay.options (
    option_name  text PRIMARY KEY,
    option_value text NOT NULL,
    updated_at   timestamptz NOT NULL DEFAULT now(),
    updated_by   text NOT NULL DEFAULT session_user
);

-- Chains that cancel() found locked. A Processor interrupts the event and closes it.
CREATE TABLE pgrelay.cancel_requests (
    id       bigint PRIMARY KEY,
    first_id bigint NOT NULL
);
