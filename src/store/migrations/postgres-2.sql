-- A replica stops sharing when `schema_version` is above its own. A step that only adds, as this one does, leaves that
-- alone and raises `steps`, so replicas can be upgraded one at a time.
ALTER TABLE gapwatch_state ADD COLUMN steps integer NOT NULL DEFAULT 2, ADD COLUMN watching_since timestamptz;
UPDATE gapwatch_state SET schema_version = 1;

-- The last message under each key of each webhook. It outlasts a restore of the other tables from an older dump.
CREATE TABLE IF NOT EXISTS gapwatch_messages (
    hook     text NOT NULL,
    key      text NOT NULL,
    revision bigint NOT NULL,
    sent_at  timestamptz NOT NULL,
    body     text NOT NULL,
    PRIMARY KEY (hook, key)
);
CREATE INDEX IF NOT EXISTS gapwatch_messages_revision ON gapwatch_messages (revision);

-- The replica that sends a webhook's messages.
CREATE TABLE IF NOT EXISTS gapwatch_senders (
    hook    text PRIMARY KEY,
    replica text NOT NULL,
    until   timestamptz NOT NULL
);
