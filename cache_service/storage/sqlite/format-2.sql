-- From format 1 to 2.
ALTER TABLE entries ADD COLUMN explicit_ttl INTEGER;
ALTER TABLE entries ADD COLUMN wording_of TEXT;
CREATE INDEX objections ON feedback (tenant, stored_query) WHERE NOT correct;
