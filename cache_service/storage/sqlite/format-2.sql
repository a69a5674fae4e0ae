-- From format 1 to 2.
ALTER TABLE feedback ADD COLUMN source TEXT NOT NULL DEFAULT 'feedback';
ALTER TABLE lost ADD COLUMN wording_of TEXT;
ALTER TABLE entries ADD COLUMN explicit_ttl INTEGER;
ALTER TABLE entries ADD COLUMN wording_of TEXT;
CREATE INDEX objections ON feedback (tenant, stored_query) WHERE NOT correct;

CREATE TABLE misses (
    tenant TEXT NOT NULL,
    question TEXT NOT NULL,
    tags TEXT NOT NULL,
    rank INTEGER NOT NULL,
    count INTEGER NOT NULL,
    cost INTEGER NOT NULL,
    record TEXT NOT NULL,
    UNIQUE (tenant, question)
);
CREATE INDEX misses_by_rank ON misses (tenant, rank);

CREATE INDEX entries_in_order ON entries (tenant);
CREATE INDEX wordings ON entries (wording_of) WHERE wording_of IS NOT NULL;

-- Unfinished purges: what each has still to erase from the table `source`, up to the rowid `last`.
CREATE TABLE erasing (
    step INTEGER PRIMARY KEY AUTOINCREMENT,
    tenant TEXT NOT NULL,
    tags TEXT NOT NULL,
    source TEXT NOT NULL,
    last INTEGER NOT NULL
);
CREATE INDEX lost_in_order ON lost (tenant);
CREATE INDEX feedback_in_order ON feedback (tenant);

ALTER TABLE tenants ADD COLUMN documents INTEGER NOT NULL DEFAULT 0;
ALTER TABLE tenants ADD COLUMN feedback_bytes INTEGER NOT NULL DEFAULT 0;
ALTER TABLE feedback ADD COLUMN size INTEGER NOT NULL DEFAULT 0;
UPDATE feedback SET size = 500 + length(CAST(audience || stored_query || query AS BLOB));
UPDATE tenants SET
    documents = (SELECT count(*) FROM documents WHERE tenant = tenants.tenant),
    feedback_bytes = (SELECT total(size) FROM feedback WHERE tenant = tenants.tenant);
CREATE INDEX feedback_by_worth ON feedback (tenant, correct DESC);

CREATE TRIGGER feedback_added AFTER INSERT ON feedback BEGIN
    UPDATE tenants SET feedback_bytes = feedback_bytes + new.size WHERE tenant = new.tenant;
END;

CREATE TRIGGER feedback_removed AFTER DELETE ON feedback BEGIN
    UPDATE tenants SET feedback_bytes = feedback_bytes - old.size WHERE tenant = old.tenant;
END;

-- Only claims that must outlast a restart.
CREATE TABLE claims (
    tenant TEXT NOT NULL,
    name TEXT NOT NULL,
    holder TEXT NOT NULL,
    expires REAL NOT NULL,
    PRIMARY KEY (tenant, name)
) WITHOUT ROWID;
CREATE INDEX claims_by_expiry ON claims (expires);
