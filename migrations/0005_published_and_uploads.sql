-- The campaigns and benchmarks that `publish` has opened to visitors.
CREATE TABLE published (id TEXT PRIMARY KEY) WITHOUT ROWID;

-- What was made of a visitor's upload. Its campaigns are those with its scenario's hash.
CREATE TABLE uploads (
    id TEXT PRIMARY KEY,
    scenario_hash TEXT NOT NULL UNIQUE,
    -- In seconds since 1970.
    expires INTEGER NOT NULL,
    -- Null once it is deleted, while a campaign of it is still running.
    json TEXT
);
