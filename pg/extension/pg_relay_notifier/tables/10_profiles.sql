-- A profile owns the channel 'notifier:' || name, which holds its retry count and every other setting.
CREATE TABLE pgrelay_notifier.profiles (
    name       text PRIMARY KEY,
    transport  text NOT NULL,
    config     jsonb NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    updated_at timestamptz NOT NULL DEFAULT now()
);
CREATE UNIQUE INDEX profiles_name ON pgrelay_notifier.profiles (lower(name));
