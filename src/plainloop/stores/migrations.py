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
    [
        """CREATE TABLE memories (
            id INTEGER PRIMARY KEY AUTOINCREMENT,
            user TEXT NOT NULL,
            slot TEXT NOT NULL,
            key TEXT NOT NULL,
            text TEXT NOT NULL,
            source TEXT NOT NULL,
            time REAL NOT NULL,
            replaced_by INTEGER
        )""",
        "CREATE INDEX current_memories ON memories (user, slot) WHERE replaced_by IS NULL",
        "CREATE INDEX memory_keys ON memories (user, slot, key) WHERE replaced_by IS NULL",
        "CREATE INDEX old_memories ON memories (replaced_by) WHERE replaced_by IS NOT NULL",
        # Terms are split before they get here, so the plainest tokenizer will do.
        "CREATE VIRTUAL TABLE memory_terms USING fts5 (terms, tokenize = ascii)",
        """CREATE TABLE memory_vectors (
            memory INTEGER NOT NULL,
            embedder TEXT NOT NULL,
            vector BLOB NOT NULL,
            PRIMARY KEY (memory, embedder)
        )""",
    ],
]
FORMAT_VERSION = len(MIGRATIONS)
