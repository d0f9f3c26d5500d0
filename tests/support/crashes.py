"""A job for the crash tests, the checks on it, and ways to take each guarantee out."""

import asyncio
import json
import random
from collections import Counter

from plainloop import Agent, Context, Model, tool
from plainloop.runtime import checks, runs
from plainloop.stores.sqlite import SQLiteStore
from support.replies import Say, use
from support.shop import effects, note


def make_agent(url, spec, store, pause=0.0, **options):
    def make(name, **options):
        async def work(context: Context, n: int):
            note(f"ran {name} {context.idempotency_key[-9:]} {context.idempotency_key}")
            await asyncio.sleep(pause * random.random())
            return f"{name} {n}"

        return tool(work, name=name, **options)

    tools = [
        make("read", read_only=True),
        make("put", idempotent=True),
        make("send"),
        make("pay", approval=True),
    ]
    model = Model(spec, base_url=f"{url}/v1", retries=0)
    return Agent(model, tools=tools, store=store, **options)


def plan(seed, steps):
    """A model that goes through the same seeded batches however often it is interrupted."""
    chance = random.Random(seed)
    names = ["read", "read", "put", "send", "pay"]
    batches = [
        ["read", "read", "send", "pay"],
        *([chance.choice(names) for _ in range(chance.randint(1, 4))] for _ in range(steps - 1)),
    ]

    def reply(request):
        done = request.raw.count(b"Batch.")
        if done >= len(batches) or b"Stop now" in request.raw:
            return "Finished."
        return Say(
            "Batch.", [use(name, n=done * 10 + n) for n, name in enumerate(batches[done])], "Think."
        )

    return reply


async def finish(agent, session, *, opening):
    """Carry a session to its end as an operator would: approve, unless the call is in doubt."""

    def witness(event):
        if event.type in ("reply", "result"):
            note(f"saw {event.type} {event.id} {json.dumps(event.data, sort_keys=True)}")

    if opening:
        result = await agent._start(witness, opening, session, key=f"{session}-{opening}")
    else:
        result = await agent._resume(witness, session)
    while result.status != "done":
        approve = [item.id for item in result.pending if not item.in_doubt]
        deny = {item.id: "In doubt" for item in result.pending if item.in_doubt}
        undecided = {item.id for item in await asyncio.to_thread(agent.sessions.pending)}
        if not undecided >= {*approve, *deny}:
            approve, deny = [], {}
        result = await agent._resume(witness, session, approve=approve, deny=deny)
    return result


def violations(journal, provider):
    """What went wrong, by two witnesses outside the journal: the effects log and the provider."""
    stored = {record["seq"]: json.dumps(record["data"], sort_keys=True) for record in journal}
    found, runs, keys, finished = set(), Counter(), {}, set()
    for line in effects():
        word, kind, number, rest = line.split(" ", 3)
        if word == "saw":
            if stored.get(int(number)) != rest:
                found.add("result lost")
            if kind == "result":
                finished.add(json.loads(rest)["id"])
            continue
        runs[number] += 1
        if runs[number] > 1 and kind in ("send", "pay"):
            found.add("effect twice")
        if number in finished:
            found.add("result lost")
        if keys.setdefault(number, rest) != rest:
            found.add("key changed")
    for record in journal:
        data = record["data"]
        if record["type"] == "result" and (data["status"], runs[data["id"]] > 0) in {
            ("ok", False),
            ("skipped", True),
        }:
            found.add("untrue result")
    if provider.refused:
        found.add("invalid request")
    return found


def take_out(fault, replace):
    """Break the guarantee that prevents this fault. `replace` is like `setattr`."""
    append = SQLiteStore.append

    async def late(store, lease, records, *, sync):
        """Keeps records back until the next request or end, as saving once a step would."""
        (held := vars(store).setdefault("held", [])).extend(records)
        if records[-1].type in ("request", "end"):
            await append(store, lease, held[:], sync=sync)
            held.clear()

    if fault == "effect twice":
        replace(checks, "may_repeat", lambda call, tool: True)
    elif fault == "result lost":
        replace(SQLiteStore, "append", late)
    elif fault == "invalid request":
        replace(runs, "replacing", lambda *_: [])
