"""The SQLite schema. Format version N is what the first N migrations give; never edit one."""

MIGRATIONS = [
    [
        # Ids are never reused, so the lease on a deleted session fits no later one.
        """CREATE TABLE sessions (
            id INTEGER PRIMARY KEY AUTOINCREMENT,
            user TEXT NOT NULL,
            name TEXT NOT NULL,
            lease INTEGER NOT NULL DEFAULT 0,
            holder TEXT,
            expires REAL NOT NULL DEFAULT 0,
            UNIQUE (user, name)
        )""",
        """CREATE TABLE events (
            session INTEGER NOT NULL,
            seq INTEGER NOT NULL,
            type TEXT NOT NULL,
            time REAL NOT NULL,
            data TEXT NOT NULL,
            UNIQUE (session, seq)
        )""",
        "CREATE INDEX approvals ON events (session, seq) WHERE type = 'approval'",
        # Rows stay after they are read: a taken id is what makes a second approver lose.
        """CREATE TABLE inbox (
            session INTEGER NOT NULL,
            id TEXT NOT NULL,
            data TEXT NOT NULL,
            UNIQUE (session, id)
        )""",
        """CREATE TABLE run_keys (
            user TEXT NOT NULL,
            key TEXT NOT NULL,
            session TEXT NOT NULL,
            PRIMARY KEY (user, key)
        ) WITHOUT ROWID""",
    ],
]
FORMAT_VERSION = len(MIGRATIONS)
