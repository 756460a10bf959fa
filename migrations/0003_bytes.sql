-- The size of a finished disposable log's events. Retention fills it in, and bounds by it what
-- visitors can store.
ALTER TABLE logs ADD COLUMN bytes INTEGER;
