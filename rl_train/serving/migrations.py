"""What brings a decision log of each format to the next, in place. A new file has format 0."""

STATEMENTS = (
    (
        """CREATE TABLE decisions (
        id TEXT NOT NULL UNIQUE, time REAL NOT NULL, closes REAL NOT NULL, arm TEXT NOT NULL,
        propensity REAL NOT NULL, allowed TEXT NOT NULL, features TEXT NOT NULL,
        reward REAL NOT NULL, rewarded INTEGER NOT NULL DEFAULT 0)""",
    ),
    (
        "ALTER TABLE decisions ADD position INTEGER",
        "ALTER TABLE decisions ADD ranking TEXT",
        "CREATE TABLE offers (name TEXT PRIMARY KEY, arms TEXT NOT NULL)",
    ),
    # From here on a decision's own `reward` is what it earns if `rewards` has none in time. Its
    # `rewarded` is unused, and stays because dropping a column rewrites the whole file.
    (
        """CREATE TABLE rewards (
        decision_id TEXT NOT NULL, time REAL NOT NULL, reward REAL NOT NULL, reward_id TEXT,
        unmatched INTEGER NOT NULL)""",
        "INSERT INTO rewards SELECT id, time, reward, NULL, 0 FROM decisions WHERE rewarded",
        "CREATE INDEX rewards_by_decision ON rewards (decision_id)",
        "CREATE INDEX unmatched_rewards ON rewards (time) WHERE unmatched",
        "CREATE TABLE exports (time REAL NOT NULL)",
        *(f"ALTER TABLE decisions ADD {name} TEXT" for name in ("model", "kept", "unknown")),
        "ALTER TABLE decisions ADD is_simulated INTEGER",
    ),
)
