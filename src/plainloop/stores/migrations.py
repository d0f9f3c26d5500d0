"""The schemas. Format version N is what the migrations up to N give; never edit one."""

from plainloop.errors import StoreError
from plainloop.stores import format_3

_SERVICE = [
    """CREATE TABLE users (
        name TEXT PRIMARY KEY,
        requests_per_minute BIGINT,
        concurrent_runs BIGINT,
        tokens_per_day BIGINT,
        cost_per_day DOUBLE PRECISION
    )""",
    """CREATE TABLE api_keys (
        id TEXT PRIMARY KEY,
        "user" TEXT NOT NULL,
        sha256 TEXT NOT NULL UNIQUE,
        operator INTEGER NOT NULL,
        created DOUBLE PRECISION NOT NULL,
        revoked DOUBLE PRECISION
    )""",
    'CREATE TABLE hits ("user" TEXT NOT NULL, time DOUBLE PRECISION NOT NULL)',
    'CREATE INDEX hits_of_user ON hits ("user", time)',
    """CREATE TABLE jobs (
        id TEXT PRIMARY KEY,
        "user" TEXT NOT NULL,
        agent TEXT NOT NULL,
        session TEXT NOT NULL,
        key TEXT NOT NULL,
        status TEXT NOT NULL,
        title TEXT NOT NULL,
        created DOUBLE PRECISION NOT NULL,
        updated DOUBLE PRECISION NOT NULL,
        error TEXT,
        attempt BIGINT NOT NULL DEFAULT 0,
        reopen BIGINT NOT NULL DEFAULT 0,
        again INTEGER NOT NULL DEFAULT 0,
        crashes INTEGER NOT NULL DEFAULT 0,
        turn BIGINT NOT NULL DEFAULT 0,
        holder TEXT,
        expires DOUBLE PRECISION NOT NULL DEFAULT 0,
        request_key TEXT,
        request_sha256 TEXT
    )""",
    "CREATE TABLE job_messages (job TEXT PRIMARY KEY, data TEXT NOT NULL)",
    'CREATE INDEX jobs_of_session ON jobs ("user", session)',
    'CREATE INDEX jobs_of_user ON jobs ("user", created)',
    "CREATE INDEX jobs_by_change ON jobs (updated)",
    "CREATE INDEX queued_jobs ON jobs (turn, created) WHERE status = 'queued'",
    "CREATE INDEX running_jobs ON jobs (holder) WHERE status = 'running'",
    """CREATE INDEX active_jobs ON jobs ("user", turn) WHERE status IN ('queued', 'running')""",
    """CREATE UNIQUE INDEX request_keys ON jobs ("user", request_key)
        WHERE request_key IS NOT NULL""",
    """CREATE TABLE usage (
        "user" TEXT NOT NULL,
        day BIGINT NOT NULL,
        input_tokens BIGINT NOT NULL,
        output_tokens BIGINT NOT NULL,
        cost DOUBLE PRECISION NOT NULL,
        unpriced BIGINT NOT NULL,
        PRIMARY KEY ("user", day)
    )""",
    """CREATE TABLE reservations (
        id TEXT PRIMARY KEY,
        "user" TEXT NOT NULL,
        job TEXT NOT NULL,
        attempt BIGINT NOT NULL,
        tokens BIGINT NOT NULL,
        cost DOUBLE PRECISION NOT NULL
    )""",
]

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
        *_SERVICE,
    ],
    format_3.SQLITE,
]
FORMAT_VERSION = len(MIGRATIONS)

# MIGRATIONS above is SQLite's. These are by format version, since PostgreSQL began at 2.
POSTGRES = {
    2: [
        "CREATE TABLE format AS SELECT 0 AS version",
        """CREATE FUNCTION epoch() RETURNS float8 LANGUAGE sql STABLE
            AS 'SELECT date_part(''epoch'', statement_timestamp())'""",
        """CREATE TABLE sessions (
            id BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
            "user" TEXT NOT NULL,
            name TEXT NOT NULL,
            lease BIGINT NOT NULL,
            holder TEXT,
            expires FLOAT8 NOT NULL,
            UNIQUE ("user", name)
        )""",
        """CREATE TABLE events (
            session BIGINT,
            seq BIGINT,
            type TEXT NOT NULL,
            time FLOAT8 NOT NULL,
            data TEXT NOT NULL,
            PRIMARY KEY (session, seq)
        )""",
        "CREATE INDEX approvals ON events (session, seq) WHERE type = 'approval'",
        """CREATE TABLE inbox (
            session BIGINT,
            id TEXT,
            data TEXT NOT NULL,
            rowid BIGINT GENERATED ALWAYS AS IDENTITY,
            PRIMARY KEY (session, id)
        )""",
        """CREATE TABLE run_keys (
            "user" TEXT, key TEXT, session TEXT NOT NULL, PRIMARY KEY ("user", key)
        )""",
        """CREATE TABLE memories (
            id BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
            "user" TEXT NOT NULL,
            slot TEXT NOT NULL,
            key TEXT NOT NULL,
            text TEXT NOT NULL,
            source TEXT NOT NULL,
            time FLOAT8 NOT NULL,
            replaced_by BIGINT
        )""",
        'CREATE INDEX current_memories ON memories ("user", slot, id) WHERE replaced_by IS NULL',
        # A key can be longer than a B-tree takes.
        "CREATE INDEX memory_keys ON memories USING hash (key) WHERE replaced_by IS NULL",
        "CREATE INDEX old_memories ON memories (replaced_by) WHERE replaced_by IS NOT NULL",
        "CREATE TABLE memory_terms (rowid BIGINT PRIMARY KEY, terms TSVECTOR NOT NULL)",
        "CREATE INDEX terms ON memory_terms USING gin (terms) WITH (fastupdate = off)",
        """CREATE TABLE memory_vectors (
            memory BIGINT, embedder TEXT, vector REAL[] NOT NULL, PRIMARY KEY (memory, embedder)
        )""",
        *_SERVICE,
    ],
    3: format_3.POSTGRES,
}


def too_new(where: str, version: int) -> StoreError:
    return StoreError(
        f"{where} was written by a newer plainloop (format {version}; this one reads "
        f"up to {FORMAT_VERSION}). Upgrade plainloop."
    )
