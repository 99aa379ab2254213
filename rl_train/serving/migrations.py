"""What brings a decision log of each earlier format to the present one, in place."""

STATEMENTS = {
    1: (
        "ALTER TABLE decisions ADD position INTEGER",
        "ALTER TABLE decisions ADD ranking TEXT",
        "CREATE TABLE offers (name TEXT PRIMARY KEY, arms TEXT NOT NULL)",
        "PRAGMA user_version = 2",
    )
}
