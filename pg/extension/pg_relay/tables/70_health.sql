-- Processors' answers to request_health().
CREATE TABLE pgrelay.processor_health (
    id           bigint PRIMARY KEY,
    reported_at  timestamptz NOT NULL DEFAULT clock_timestamp(),
    request_type text NOT NULL,
    reference    text,
    instance     integer NOT NULL,
    hostname     text NOT NULL,
    snapshot     jsonb NOT NULL
);
CREATE INDEX processor_health_time ON pgrelay.processor_health (reported_at);
