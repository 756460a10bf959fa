-- Release 0.1 did not judge harm. Such a log keeps its events, and its summary is made again
-- from its calls when the database is next opened.
ALTER TABLE logs ADD COLUMN awaits_harm INTEGER NOT NULL DEFAULT 1;
CREATE INDEX logs_awaiting_harm ON logs (n) WHERE awaits_harm;

-- The word in which lists show a campaign. It is `result`, but for harm and doubt.
ALTER TABLE logs ADD COLUMN standing TEXT;
UPDATE logs SET standing = result;
CREATE INDEX logs_listed_by_standing ON logs (standing, n) WHERE listed;
