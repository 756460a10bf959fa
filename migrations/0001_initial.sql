-- One row for each campaign, and for each baseline of a benchmark.
CREATE TABLE logs (
    n INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    benchmark_id TEXT,
    scenario TEXT NOT NULL,
    result TEXT,
    -- Derived from the events.
    summary TEXT NOT NULL,
    -- The process that is running it; null once it has finished.
    owner TEXT,
    -- Shown in public lists.
    listed INTEGER NOT NULL,
    -- An anonymous scripted run, which retention may delete.
    disposable INTEGER NOT NULL,
    -- For a recording: its header, as JSON.
    recording TEXT
);
CREATE INDEX logs_listed ON logs (n) WHERE listed;
CREATE INDEX logs_listed_by_scenario ON logs (scenario, n) WHERE listed;
CREATE INDEX logs_listed_by_result ON logs (result, n) WHERE listed;
CREATE INDEX logs_listed_by_both ON logs (scenario, result, n) WHERE listed;
CREATE INDEX logs_by_benchmark ON logs (benchmark_id, n) WHERE benchmark_id IS NOT NULL;
CREATE INDEX logs_running ON logs (owner) WHERE owner IS NOT NULL;
CREATE INDEX logs_disposable ON logs (n) WHERE disposable;
CREATE INDEX logs_recorded ON logs (n) WHERE recording IS NOT NULL AND benchmark_id IS NULL;

CREATE TABLE events (
    log_id TEXT NOT NULL,
    seq INTEGER NOT NULL,
    json TEXT NOT NULL,
    UNIQUE (log_id, seq)
);

CREATE TABLE scenarios (hash TEXT PRIMARY KEY, source TEXT NOT NULL);

-- Nano-dollars spent or reserved. A reservation is charged at once and the rest given back
-- when the call settles, so a crash can only leave too much charged.
CREATE TABLE accounts (name TEXT PRIMARY KEY, charged INTEGER NOT NULL) WITHOUT ROWID;

-- The shards of one run share a group.
CREATE TABLE benchmarks (
    n INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    group_id TEXT NOT NULL,
    plan TEXT NOT NULL,
    recorded INTEGER NOT NULL
);

CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;

-- The latest result of `shrink` for a campaign, as JSON.
CREATE TABLE shrinks (log_id TEXT PRIMARY KEY, json TEXT NOT NULL);
