"""The same work in a small store and in a large one: growth.py URL STORE PART.

It prints two figures for each of the part's rows. Times are by the clock, since PostgreSQL works
in another process.
"""

import asyncio
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

import psutil
from fastapi.testclient import TestClient

from plainloop import Agent, Limits, Tool, tool
from plainloop.runtime.blocking import block_on
from plainloop.server import Keys, create_app
from plainloop.testing import ScriptedModel, call

ROWS = {
    "turns": [
        ("A message, after 100 turns and after 10,000", "ms"),
        ("The same in a new process", "ms"),
        ("The same through the service, with its stream", "ms"),
        ("A status poll", "ms"),
        ("An approval", "ms"),
    ],
    "sessions": [
        ("One user's sessions, among 1,000 and among 100,000", "ms"),
        ("That user's approvals", "ms"),
    ],
    "cancelled": [("`pending()`, after no cancelled runs and after 1,000", "ms")],
    "disk": [("Disk for a one-line session, with no setup and with 20 KB and 50 tools", "KB")],
    "memory": [("Memory, after 2,000 sessions and after 20,000", "MB")],
}
TRIES = 41


class Instant(ScriptedModel):
    async def _send(self, *arguments):
        self.requests.clear()
        self._replies.append(self._reply)
        return await super()._send(*arguments)

    def _reply(self, request):
        asks_to_pay = request["messages"][-1]["content"] == "Pay"
        return call("pay") if asks_to_pay else "A fine answer. " * 14


@tool(approval=True)
def pay() -> str:
    return "Paid."


def agent_of(store, **options):
    options = {"tools": [pay], "limits": Limits(context=4000), "compaction": "window", **options}
    return Agent(Instant(), store=store, **options)


def sql(agent, statement):
    return block_on(agent._store.db.change(statement))


def took(work):
    began = time.perf_counter()
    work()
    return (time.perf_counter() - began) * 1000


def taking_turns(measure, sizes, tries=TRIES):
    """The median for each size."""
    rounds = [[measure(size) for size in sizes] for _ in range(tries)]
    return [median(column) for column in zip(*rounds, strict=True)]


def client_of(agent, store):
    key = Keys(store).create("ana")
    return TestClient(create_app({"a": agent}), headers={"Authorization": f"Bearer {key}"})


def served(client, text, session):
    run = client.post("/v1/runs", json={"agent": "a", "input": text, "session": session}).json()
    assert "event: end" in client.get(f"/v1/runs/{run['id']}/events").text
    return run["id"]


def message(agent, session):
    result = agent.run_sync("A question of ordinary length?", session=session, user="ana")
    assert result.status == "done"


def first_message(store, session):
    agent = agent_of(store)
    message(agent, f"warm {time.time()}")  # imports and connections are no part of it
    print(took(lambda: message(agent, session)))


def turns(store):
    agent, sizes = agent_of(store), ("100", "10000")

    def in_a_new_process(session):
        command = [sys.executable, __file__, "", store, "first_message", session]
        return float(subprocess.check_output(command))

    def approval(session):
        run = served(client, "Pay", session)
        (pending,) = client.get(f"/v1/runs/{run}").json()["pending"]

        def approve():
            client.post(f"/v1/approvals/{pending['id']}", json={"decision": "approve"})
            assert '"status":"done"' in client.get(f"/v1/runs/{run}/events").text

        return took(approve)

    def poll(session):
        return took(lambda: client.get(f"/v1/runs/{last[session]}"))

    with client_of(agent, store) as client:
        last = {}
        for size in sizes:
            for _ in range(int(size)):
                last[size] = served(client, "A question?", size)
        settle(agent)
        yield from taking_turns(lambda size: took(lambda: message(agent, size)), sizes)
        yield from taking_turns(in_a_new_process, sizes, tries=9)
        yield from taking_turns(lambda size: took(lambda: served(client, "More?", size)), sizes)
        yield from taking_turns(poll, sizes)
        yield from taking_turns(approval, sizes)


def settle(agent):
    """PostgreSQL does this by itself within a minute."""
    if "://" in agent._store.location:
        sql(agent, "ANALYZE")


def sessions(store):
    """The others are copies, made in SQL, of one session that waits and one that is approved."""
    agent, found, made = agent_of(store), [], 0
    agent.run_sync("Pay", session="waits")
    agent.resume_sync("paid", approve=[agent.run_sync("Pay", session="paid").pending[0].id])
    with client_of(agent, store) as client:
        for number in range(10):
            served(client, "Pay", f"mine {number}")
        for count in (1000, 100_000):
            ((newest,),) = sql(agent, "SELECT max(id) FROM sessions")
            for start in range(made, count, 10_000):
                numbers = range(start, min(count, start + 10_000))
                rows = ", ".join(f"('user {n % 1000}', 'copy {n}', 1, 0)" for n in numbers)
                sql(agent, f'INSERT INTO sessions ("user", name, lease, expires) VALUES {rows}')
                copy = f"""INSERT INTO events SELECT id, seq, type, time, data FROM sessions, events
                    WHERE id > {newest} AND session = CASE id % 10 WHEN 0 THEN 1 ELSE 2 END
                    AND type IN ('start', 'approval', 'decision', 'end') ORDER BY id, seq"""
                sql(agent, copy)
                ((newest,),) = sql(agent, "SELECT max(id) FROM sessions")
            made = count
            settle(agent)
            for path in ("/v1/sessions", "/v1/approvals"):
                assert len(client.get(path).json()["data"]) == 10
            found.append(
                taking_turns(
                    lambda path: took(lambda: client.get(path)), ("/v1/sessions", "/v1/approvals")
                )
            )
    for pair in zip(*found, strict=True):
        yield from pair


def cancelled(store):
    agent = agent_of(store)
    agent.run_sync("Pay")
    yield median(took(agent.sessions.pending) for _ in range(5 * TRIES))

    async def cancel_some():
        sessions = [(await agent.run("Pay")).session for _ in range(1000)]
        assert all(await asyncio.gather(*map(agent.cancel, sessions)))

    block_on(cancel_some())
    settle(agent)
    assert len(agent.sessions.pending()) == 1
    yield median(took(agent.sessions.pending) for _ in range(5 * TRIES))


def disk(store):
    def size():
        if "://" in store:
            return sql(agent, "SELECT pg_database_size(current_database())")[0][0]
        block_on(agent._store.db.tidy())
        return Path(store).stat().st_size

    schema = {"properties": {"query": {"type": "string", "description": "Words. " * 20}}}
    tools = [Tool(f"tool_{n}", "It does a thing. " * 10, schema, print) for n in range(50)]
    for options in ({"tools": []}, {"tools": tools, "instructions": "A rule to follow. " * 1140}):
        agent = agent_of(store, limits=Limits(), **options)
        agent.run_sync("Hello")
        before = size()
        for _ in range(1000):
            agent.run_sync("Hello")
        yield (size() - before) / 1000 / 1000


def memory(store):
    agent = agent_of(store)
    for count in (2000, 18_000):
        for number in range(count):
            agent.run_sync("Hello", key=f"{count} {number}")
        yield psutil.Process().memory_info().rss / 2**20


if __name__ == "__main__":
    _, _, store, part, *more = sys.argv
    print(*globals()[part](store, *more) or ())
