-- Ledger format 1. Entries and feedback are found by `tags`: the hashes from core/purge.py.

CREATE TABLE tenants (
    tenant TEXT PRIMARY KEY,
    epoch TEXT NOT NULL,
    clock INTEGER NOT NULL DEFAULT 0,
    last_purge INTEGER NOT NULL DEFAULT 0,
    entries INTEGER NOT NULL DEFAULT 0,
    bytes INTEGER NOT NULL DEFAULT 0
) WITHOUT ROWID;

CREATE TABLE entries (
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    tenant TEXT NOT NULL,
    partition TEXT NOT NULL,
    question TEXT NOT NULL,
    variant TEXT NOT NULL,
    audience TEXT NOT NULL,
    tags TEXT NOT NULL,
    citations TEXT NOT NULL,
    epoch TEXT NOT NULL,
    created REAL NOT NULL,
    expires REAL NOT NULL,
    size INTEGER NOT NULL,
    embedder TEXT NOT NULL,
    vector BLOB,
    waiting INTEGER NOT NULL,
    query TEXT NOT NULL,
    answer BLOB NOT NULL,
    UNIQUE (question, variant)
);
CREATE INDEX entries_by_expiry ON entries (expires);
CREATE INDEX entries_by_tenant ON entries (tenant, expires);
CREATE INDEX entries_by_embedder ON entries (embedder);

-- Apart from `entries`, so that counting a hit does not rewrite the answer.
CREATE TABLE usage (
    entry INTEGER PRIMARY KEY REFERENCES entries ON DELETE CASCADE,
    tenant TEXT NOT NULL,
    used REAL NOT NULL,
    hits INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX usage_by_recency ON usage (tenant, used);

-- Only the sweeper reads this; an entry carries its own citations.
CREATE TABLE citations (
    entry INTEGER NOT NULL REFERENCES entries ON DELETE CASCADE,
    tenant TEXT NOT NULL,
    document TEXT NOT NULL,
    version TEXT,
    generation INTEGER NOT NULL,
    is_collection INTEGER NOT NULL,
    PRIMARY KEY (entry, document)
) WITHOUT ROWID;
CREATE INDEX citations_by_document ON citations (tenant, document);

CREATE TABLE documents (
    tenant TEXT NOT NULL,
    document TEXT NOT NULL,
    version TEXT,
    generation INTEGER NOT NULL,
    changed INTEGER NOT NULL,
    deleted INTEGER NOT NULL,
    timestamp REAL,
    is_collection INTEGER NOT NULL,
    member_of TEXT,
    unswept INTEGER NOT NULL DEFAULT 1,
    PRIMARY KEY (tenant, document)
) WITHOUT ROWID;
CREATE INDEX documents_unswept ON documents (tenant) WHERE unswept;

-- Imported entries are `waiting`, and stay out of sight while a document that they cite is here.
CREATE TABLE awaited (
    tenant TEXT NOT NULL,
    document TEXT NOT NULL,
    PRIMARY KEY (tenant, document)
) WITHOUT ROWID;

CREATE TABLE events (
    tenant TEXT NOT NULL,
    event_id TEXT NOT NULL,
    created REAL NOT NULL,
    PRIMARY KEY (tenant, event_id)
) WITHOUT ROWID;
CREATE INDEX events_by_age ON events (created);

CREATE TABLE purges (
    tenant TEXT NOT NULL,
    clock INTEGER NOT NULL,
    tags TEXT NOT NULL,
    created REAL NOT NULL,
    PRIMARY KEY (tenant, clock)
) WITHOUT ROWID;

CREATE TABLE feedback (
    tenant TEXT NOT NULL,
    pair TEXT NOT NULL,
    audience TEXT NOT NULL,
    tags TEXT NOT NULL,
    stored_query TEXT NOT NULL,
    query TEXT NOT NULL,
    correct INTEGER NOT NULL,
    created REAL NOT NULL,
    UNIQUE (tenant, pair, audience)
);

CREATE TABLE reviews (
    number INTEGER PRIMARY KEY,
    tenant TEXT NOT NULL,
    pair TEXT NOT NULL,
    audience TEXT NOT NULL,
    tags TEXT NOT NULL,
    entry_id TEXT NOT NULL,
    stored_query TEXT NOT NULL,
    query TEXT NOT NULL,
    similarity REAL NOT NULL,
    confidence REAL NOT NULL,
    served INTEGER NOT NULL,
    created REAL NOT NULL,
    UNIQUE (tenant, pair, audience)
);
CREATE INDEX reviews_by_tenant ON reviews (tenant);

-- Questions whose answers a revision killed, noted by the sweeper.
CREATE TABLE lost (
    tenant TEXT NOT NULL,
    question TEXT NOT NULL,
    partition TEXT NOT NULL,
    audience TEXT NOT NULL,
    tags TEXT NOT NULL,
    citations TEXT NOT NULL,
    hits INTEGER NOT NULL,
    created REAL NOT NULL,
    query TEXT NOT NULL,
    UNIQUE (tenant, question)
);
CREATE INDEX lost_by_hits ON lost (tenant, hits, created);
CREATE INDEX lost_by_age ON lost (created);

CREATE TABLE counts (
    tenant TEXT NOT NULL,
    name TEXT NOT NULL,
    total INTEGER NOT NULL,
    PRIMARY KEY (tenant, name)
) WITHOUT ROWID;

CREATE TABLE budgets (
    tenant TEXT NOT NULL,
    name TEXT NOT NULL,
    spent INTEGER NOT NULL,
    expires REAL NOT NULL,
    PRIMARY KEY (tenant, name)
) WITHOUT ROWID;

-- A cursor names a row by `seq` and `nonce`, so one from another history is never accepted.
CREATE TABLE feed (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    nonce TEXT NOT NULL DEFAULT (hex(randomblob(8))),
    question TEXT
);
INSERT INTO feed (question) VALUES (NULL);

CREATE TRIGGER entry_added AFTER INSERT ON entries BEGIN
    UPDATE tenants SET entries = entries + 1, bytes = bytes + new.size WHERE tenant = new.tenant;
    INSERT INTO usage (entry, tenant, used) VALUES (new.number, new.tenant, new.created);
    INSERT INTO feed (question) VALUES (new.question);
END;

CREATE TRIGGER entry_removed AFTER DELETE ON entries BEGIN
    UPDATE tenants SET entries = entries - 1, bytes = bytes - old.size WHERE tenant = old.tenant;
    INSERT INTO feed (question) VALUES (old.question);
END;

CREATE TRIGGER entry_embedded AFTER UPDATE OF vector ON entries BEGIN
    INSERT INTO feed (question) VALUES (new.question);
END;
