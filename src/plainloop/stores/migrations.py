"""The schemas. Format version N is what the migrations up to N give; never edit one."""

from plainloop.errors import StoreError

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

# Under format 2, a run was left for good if the library or the command line died carrying it on.
_STRANDED_RUNS = [
    """UPDATE jobs SET status = 'queued', reopen = 0
        WHERE status NOT IN ('queued', 'running') AND error IS NULL
          AND id NOT IN (SELECT job FROM job_messages)
          AND NOT EXISTS (SELECT 1 FROM jobs AS other WHERE other."user" = jobs."user"
            AND other.session = jobs.session AND other.id != jobs.id
            AND (other.status IN ('queued', 'running') OR other.created >= jobs.created))
          AND 'resume' = (SELECT type FROM events
            WHERE events.session = (SELECT sessions.id FROM sessions
              WHERE sessions."user" = jobs."user" AND name = jobs.session)
            AND type IN ('start', 'resume', 'end') ORDER BY seq DESC LIMIT 1)""",
]

# Format 3 counts usage from the journals. Format 2 missed some steps, but it alone knows of deleted
# sessions, so each day gets the larger figure. These read `spent` and `starts`, defined below.
_COUNTED_USAGE = [
    "ALTER TABLE jobs ADD COLUMN counted BIGINT NOT NULL DEFAULT 0",
    """UPDATE jobs SET counted = (SELECT coalesce(max(seq), 0) FROM events
        WHERE events.session = (SELECT sessions.id FROM sessions
          WHERE sessions."user" = jobs."user" AND name = jobs.session))
        WHERE status IN ('queued', 'running')""",
    """WITH runs AS MATERIALIZED (
          SELECT jobs."user", starts.session, starts.seq AS began, following,
            (SELECT coalesce(max(seq), 0) FROM events
             WHERE events.session = starts.session AND type = 'fork') AS copied
          FROM starts JOIN sessions ON sessions.id = starts.session
          JOIN jobs ON jobs."user" = sessions."user" AND jobs.session = sessions.name
            AND jobs.key = starts.key)
        INSERT INTO usage
        SELECT "user", day, sum(input_tokens), coalesce(sum(output_tokens), 0),
          coalesce(sum(cost), 0), count(*) - count(cost)
        FROM runs JOIN spent ON spent.session = runs.session AND seq > began AND seq < following
        WHERE seq > copied AND input_tokens IS NOT NULL GROUP BY "user", day
        ON CONFLICT ("user", day) DO UPDATE SET input_tokens = excluded.input_tokens,
          output_tokens = excluded.output_tokens, cost = excluded.cost, unpriced = excluded.unpriced
        WHERE excluded.input_tokens > usage.input_tokens""",
    "DROP VIEW spent",
    "DROP VIEW starts",
]
_STARTS = """CREATE VIEW starts AS
    SELECT session, seq, {key} AS key,
      lead(seq, 1, 1000000000000) OVER (PARTITION BY session ORDER BY seq) AS following
    FROM events WHERE type = 'start' AND session IN (SELECT sessions.id FROM jobs
      JOIN sessions ON sessions."user" = jobs."user" AND name = jobs.session)"""
# A damaged record is passed over, so that it cannot keep the whole store from opening.
_SQLITE_USAGE = [
    _STARTS.format(key="CASE WHEN json_valid(data) THEN json_extract(data, '$.key') END"),
    """CREATE VIEW spent AS
        SELECT session, seq, CAST(time / 86400 AS INTEGER) AS day,
          json_extract(data, '$.usage.input_tokens') AS input_tokens,
          json_extract(data, '$.usage.output_tokens') AS output_tokens,
          json_extract(data, '$.usage.cost') AS cost
        FROM (SELECT session, seq, time, CASE WHEN json_valid(data) THEN data END AS data
              FROM events WHERE type IN ('reply', 'compaction'))""",
    *_COUNTED_USAGE,
]
_POSTGRES_USAGE = [
    """CREATE FUNCTION field(data text, name text) RETURNS text LANGUAGE plpgsql IMMUTABLE AS
        'BEGIN RETURN data::json ->> name; EXCEPTION WHEN data_exception THEN RETURN NULL; END'""",
    _STARTS.format(key="field(data, 'key')"),
    """CREATE VIEW spent AS
        SELECT session, seq, floor(time / 86400)::bigint AS day,
          (usage ->> 'input_tokens')::bigint AS input_tokens,
          (usage ->> 'output_tokens')::bigint AS output_tokens,
          (usage ->> 'cost')::float8 AS cost
        FROM (SELECT session, seq, time, field(data, 'usage')::json AS usage
              FROM events WHERE type IN ('reply', 'compaction')) AS steps""",
    *_COUNTED_USAGE,
    "DROP FUNCTION field",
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
    # Format 3 also has new kinds of record, which an older release would misread.
    [*_STRANDED_RUNS, *_SQLITE_USAGE],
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
    3: [*_STRANDED_RUNS, *_POSTGRES_USAGE],
}


def too_new(where: str, version: int) -> StoreError:
    return StoreError(
        f"{where} was written by a newer plainloop (format {version}; this one reads "
        f"up to {FORMAT_VERSION}). Upgrade plainloop."
    )
