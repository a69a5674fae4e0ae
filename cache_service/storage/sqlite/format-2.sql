-- From format 1 to 2.
ALTER TABLE entries ADD COLUMN explicit_ttl INTEGER;
