-- Times are microseconds since 1970. `unshared` marks what PostgreSQL has yet to be told.

-- `body` is the whole finding as JSON. The other columns are copies, for the indexes.
CREATE TABLE findings (
    number    INTEGER PRIMARY KEY,
    id        TEXT NOT NULL,
    time      INTEGER NOT NULL,
    last_time INTEGER NOT NULL,
    topic     TEXT NOT NULL,
    client_id TEXT NOT NULL,
    group_id  TEXT NOT NULL,
    kind      TEXT NOT NULL,
    verdict   TEXT NOT NULL,
    withdrawn INTEGER NOT NULL,
    unshared  INTEGER NOT NULL,
    body      TEXT NOT NULL
) STRICT;

-- One index for each choice of names. The three columns after them have few values, so a search merges one run for each
-- combination that it wants, and reads no entry that it does not return.
CREATE INDEX findings_by_time ON findings (kind, verdict, withdrawn, time, id);
CREATE INDEX findings_by_topic ON findings (topic, kind, verdict, withdrawn, time, id);
CREATE INDEX findings_by_client_id ON findings (client_id, kind, verdict, withdrawn, time, id);
CREATE INDEX findings_by_group_id ON findings (group_id, kind, verdict, withdrawn, time, id);
CREATE INDEX findings_by_topic_client_id ON findings (topic, client_id, kind, verdict, withdrawn, time, id);
CREATE INDEX findings_by_topic_group_id ON findings (topic, group_id, kind, verdict, withdrawn, time, id);
CREATE INDEX findings_by_client_id_group_id ON findings (client_id, group_id, kind, verdict, withdrawn, time, id);
CREATE INDEX findings_by_topic_client_id_group_id
    ON findings (topic, client_id, group_id, kind, verdict, withdrawn, time, id);

-- The findings that have happened again, and so can be active in a period that began after they were found.
CREATE INDEX findings_recurring ON findings (time, id, last_time, topic, client_id, group_id, kind, verdict, withdrawn)
    WHERE last_time > time;
CREATE INDEX findings_by_last_time ON findings (last_time, verdict);
CREATE INDEX findings_unshared ON findings (number) WHERE unshared;

-- Every finding's id and aliases.
CREATE TABLE finding_keys (
    key     TEXT PRIMARY KEY,
    finding INTEGER NOT NULL REFERENCES findings ON DELETE CASCADE
) STRICT, WITHOUT ROWID;
CREATE INDEX finding_keys_by_finding ON finding_keys (finding);

CREATE TABLE routes (
    node        INTEGER PRIMARY KEY,
    broker_host TEXT NOT NULL,
    broker_port INTEGER NOT NULL,
    listen_port INTEGER NOT NULL,
    unshared    INTEGER NOT NULL
) STRICT;

-- A null value is a deletion that PostgreSQL has yet to be told.
CREATE TABLE checkpoint (
    key      TEXT NOT NULL UNIQUE,
    unshared INTEGER NOT NULL,
    value    BLOB
) STRICT;
CREATE INDEX checkpoint_unshared ON checkpoint (unshared) WHERE unshared > 0;

CREATE TABLE blind_periods (
    from_time INTEGER NOT NULL,
    reason    TEXT NOT NULL,
    to_time   INTEGER NOT NULL,
    count     INTEGER NOT NULL,
    PRIMARY KEY (from_time, reason)
) STRICT, WITHOUT ROWID;

-- `labels` is a JSON array of the label values.
CREATE TABLE counters (
    metric  TEXT NOT NULL,
    labels  TEXT NOT NULL,
    value   INTEGER NOT NULL,
    updated INTEGER NOT NULL,
    PRIMARY KEY (metric, labels)
) STRICT, WITHOUT ROWID;

CREATE TABLE last_run (
    single   INTEGER PRIMARY KEY CHECK (single = 1),
    saved_at INTEGER NOT NULL,
    stopped  INTEGER NOT NULL
) STRICT;

-- This file's name among the replicas, the PostgreSQL database that it follows, and how far.
CREATE TABLE sharing (
    single   INTEGER PRIMARY KEY CHECK (single = 1),
    replica  TEXT NOT NULL,
    upstream TEXT,
    revision INTEGER NOT NULL
) STRICT;
INSERT INTO sharing VALUES (1, lower(hex(randomblob(8))), NULL, 0);
