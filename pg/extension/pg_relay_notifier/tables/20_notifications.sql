CREATE TABLE pgrelay_notifier.notifications (
    -- Also the payload and the first_id of its events, and never the id of one.
    id          bigint PRIMARY KEY,
    -- Behind Message-ID and webhook-id. Random, so that it differs between databases and survives any move.
    delivery_id uuid NOT NULL DEFAULT gen_random_uuid(),
    profile     text NOT NULL,  -- no foreign key: a notification can be replayed once its profile is back
    message     jsonb NOT NULL,
    created_at  timestamptz NOT NULL DEFAULT now(),
    -- What a Processor last reported. The queue and the log know more, so read status() instead.
    status      text NOT NULL DEFAULT 'pending',
    detail      text,
    attempts    integer NOT NULL DEFAULT 0,
    updated_at  timestamptz NOT NULL DEFAULT now()
) WITH (vacuum_truncate = false);
CREATE INDEX notifications_time ON pgrelay_notifier.notifications (created_at);

CREATE TABLE pgrelay_notifier.debug_lines (
    id              bigint PRIMARY KEY,
    notification_id bigint NOT NULL,
    logged_at       timestamptz NOT NULL DEFAULT clock_timestamp(),
    line            text NOT NULL
);
CREATE INDEX debug_lines_notification ON pgrelay_notifier.debug_lines (notification_id);
CREATE INDEX debug_lines_time ON pgrelay_notifier.debug_lines (logged_at);
