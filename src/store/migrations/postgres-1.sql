-- Writers take their revisions from this one row and hold its lock until they commit. So revisions become visible in
-- order, and a reader that asks for those after its last one misses none.
CREATE TABLE gapwatch_state (
    single              boolean PRIMARY KEY DEFAULT true CHECK (single),
    schema_version      integer NOT NULL,
    identity            text NOT NULL DEFAULT gen_random_uuid(),
    revision            bigint NOT NULL DEFAULT 0,
    checkpoint_revision bigint NOT NULL DEFAULT 0
);
INSERT INTO gapwatch_state (schema_version) VALUES (0);

-- `body` is JSON, kept as text because jsonb refuses the \u0000 that a client id may hold.
CREATE TABLE gapwatch_findings (
    id        text PRIMARY KEY,
    revision  bigint NOT NULL UNIQUE,
    last_time timestamptz NOT NULL,
    body      text NOT NULL
);
CREATE INDEX ON gapwatch_findings (last_time);

CREATE TABLE gapwatch_routes (
    node        bigint PRIMARY KEY,
    revision    bigint NOT NULL,
    broker_host text NOT NULL,
    broker_port integer NOT NULL,
    listen_port integer NOT NULL
);

-- Each replica has its own rows, and its ledger merges the others'. A key can be longer than an index entry.
CREATE TABLE gapwatch_checkpoint (
    replica  text NOT NULL,
    key      bytea NOT NULL,
    digest   bytea GENERATED ALWAYS AS (sha256(key)) STORED,
    revision bigint NOT NULL UNIQUE,
    saved_at timestamptz NOT NULL DEFAULT now(),
    value    bytea NOT NULL,
    PRIMARY KEY (digest, replica)
);
