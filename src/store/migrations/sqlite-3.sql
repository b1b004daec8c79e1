-- Incidents are an index over the findings: `members`, `parts`, `incidents`, `names` and `notes` follow from them.

-- The findings that have changed since they were filed. The last to change is filed first.
CREATE TABLE unfiled (
    place   INTEGER PRIMARY KEY,
    finding INTEGER NOT NULL UNIQUE
) STRICT;
INSERT INTO unfiled (finding) SELECT number FROM findings INDEXED BY findings_by_last_time ORDER BY last_time;
CREATE TRIGGER finding_added AFTER INSERT ON findings
    BEGIN INSERT OR REPLACE INTO unfiled (finding) VALUES (new.number); END;
CREATE TRIGGER finding_changed AFTER UPDATE OF body ON findings
    BEGIN INSERT OR REPLACE INTO unfiled (finding) VALUES (new.number); END;
CREATE TRIGGER finding_deleted AFTER DELETE ON findings
    BEGIN INSERT OR REPLACE INTO unfiled (finding) VALUES (old.number); END;

-- A finding as it was filed. A withdrawn one has no incident, part, class or cause.
CREATE TABLE members (
    finding   INTEGER PRIMARY KEY,
    incident  INTEGER,
    part      INTEGER,
    class     INTEGER,
    cause     INTEGER,
    id        TEXT NOT NULL,
    time      INTEGER NOT NULL,
    grown     INTEGER NOT NULL,
    is_open   INTEGER NOT NULL,
    is_ruled  INTEGER NOT NULL,
    topic_id  TEXT,
    partition INTEGER NOT NULL,
    floor     INTEGER,
    topic     TEXT NOT NULL,
    kind      TEXT NOT NULL,
    consumer  TEXT NOT NULL,
    owner     TEXT NOT NULL,
    group_id  TEXT NOT NULL,
    client_id TEXT NOT NULL,
    host      TEXT NOT NULL,
    principal TEXT NOT NULL,
    tally     BLOB NOT NULL
) STRICT;
CREATE INDEX members_by_time ON members (time, id);
CREATE INDEX members_by_topic ON members (topic, time, id, partition);
CREATE INDEX members_by_consumer ON members (consumer, time, id);
CREATE INDEX members_by_incident ON members (incident, time, id);
CREATE INDEX members_by_part ON members (part, time, id);
CREATE INDEX members_by_class ON members (class, time);
CREATE INDEX members_by_cause ON members (cause) WHERE cause IS NOT NULL;
CREATE INDEX members_recoverable ON members (topic, partition, topic_id, floor) WHERE floor IS NOT NULL;

-- `rank` is 0 for an open loss, 1 for an open suspect, 2 for an open notice, 3 if acknowledged, and 4 if ignored.
CREATE TABLE incidents (
    number           INTEGER PRIMARY KEY AUTOINCREMENT,
    topic            TEXT NOT NULL,
    kind             TEXT NOT NULL,
    verdict          TEXT NOT NULL,
    id               TEXT NOT NULL DEFAULT '',
    consumers        INTEGER NOT NULL DEFAULT 0,
    rank             INTEGER NOT NULL DEFAULT 0,
    time             INTEGER NOT NULL DEFAULT 0,
    last_found       INTEGER NOT NULL DEFAULT 0,
    last_time        INTEGER NOT NULL DEFAULT 0,
    open_min         INTEGER NOT NULL DEFAULT 0,
    open_max         INTEGER NOT NULL DEFAULT 0,
    open_recoverable INTEGER NOT NULL DEFAULT 0,
    tally            BLOB
) STRICT;
CREATE INDEX incidents_by_rank ON incidents (
    rank, last_time DESC, id DESC, topic, kind, verdict, time, last_found, consumers, open_min, open_max, open_recoverable
);
CREATE INDEX incidents_by_topic ON incidents (topic, rank, last_time DESC, id DESC);

CREATE TABLE parts (
    number           INTEGER PRIMARY KEY AUTOINCREMENT,
    incident         INTEGER NOT NULL,
    consumer         TEXT NOT NULL,
    newest           INTEGER NOT NULL DEFAULT 0,
    records_max      INTEGER NOT NULL DEFAULT 0,
    rank             INTEGER NOT NULL DEFAULT 0,
    time             INTEGER NOT NULL DEFAULT 0,
    last_found       INTEGER NOT NULL DEFAULT 0,
    last_time        INTEGER NOT NULL DEFAULT 0,
    open_min         INTEGER NOT NULL DEFAULT 0,
    open_max         INTEGER NOT NULL DEFAULT 0,
    open_recoverable INTEGER NOT NULL DEFAULT 0,
    tally            BLOB,
    UNIQUE (incident, consumer)
) STRICT;
CREATE INDEX parts_by_size ON parts (incident, rank, records_max DESC, consumer);
CREATE INDEX parts_alerting ON parts (rank, last_time) WHERE rank < 2;

-- Each name stands once, so that a glob is tried once on it.
CREATE TABLE names (
    number INTEGER PRIMARY KEY,
    field  TEXT NOT NULL,
    name   TEXT NOT NULL,
    UNIQUE (field, name)
) STRICT;
CREATE TABLE part_names (
    name INTEGER NOT NULL,
    part INTEGER NOT NULL REFERENCES parts ON DELETE CASCADE,
    PRIMARY KEY (name, part)
) STRICT, WITHOUT ROWID;
CREATE INDEX part_names_by_part ON part_names (part);
CREATE TRIGGER name_unused AFTER DELETE ON part_names WHEN NOT EXISTS (SELECT 1 FROM part_names WHERE name = old.name)
    BEGIN DELETE FROM names WHERE number = old.name; END;

CREATE TABLE notes (
    incident INTEGER NOT NULL REFERENCES incidents ON DELETE CASCADE,
    time     INTEGER NOT NULL,
    body     TEXT NOT NULL,
    PRIMARY KEY (incident, time)
) STRICT;

-- A webhook is known by a digest, since its URL is a secret.
CREATE TABLE webhooks (
    hook  TEXT PRIMARY KEY,
    since INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

-- The parts that a webhook may have to hear of. The message is made when it is sent, so it is never out of date.
CREATE TABLE outbox (
    hook  TEXT NOT NULL REFERENCES webhooks ON DELETE CASCADE,
    part  INTEGER NOT NULL,
    due   INTEGER NOT NULL,
    PRIMARY KEY (hook, part)
) STRICT, WITHOUT ROWID;
CREATE INDEX outbox_by_due ON outbox (hook, due);

-- The last message under each key. `part` is null until it has been looked up, and negative if there is none.
CREATE TABLE messages (
    hook     TEXT NOT NULL,
    key      TEXT NOT NULL,
    time     INTEGER NOT NULL,
    part     INTEGER,
    unshared INTEGER NOT NULL,
    body     TEXT NOT NULL,
    UNIQUE (hook, key)
) STRICT;
CREATE INDEX messages_by_part ON messages (part, hook);
CREATE INDEX messages_unshared ON messages (unshared) WHERE unshared;

-- `ignore_rules` are those under which the members were filed.
CREATE TABLE facts (
    single         INTEGER PRIMARY KEY CHECK (single = 1),
    watching_since INTEGER NOT NULL,
    ignore_rules   TEXT NOT NULL
) STRICT;
INSERT INTO facts SELECT 1, min(time), '' FROM (
    SELECT min(time) AS time FROM findings INDEXED BY findings_by_time
    UNION ALL SELECT min(from_time) FROM blind_periods
    UNION ALL SELECT saved_at FROM last_run
    UNION ALL SELECT CAST(unixepoch('subsec') * 1e6 AS INTEGER)
);

-- Schema 2's gapwatch left out the shared findings, and the fields, that it did not know.
UPDATE sharing SET revision = 0;
