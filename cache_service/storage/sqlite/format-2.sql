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
