-- For the list page's two filters together.
CREATE INDEX logs_listed_by_scenario_and_standing ON logs (scenario, standing, n) WHERE listed;
