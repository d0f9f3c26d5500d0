"""Every pattern as a job for the crash tests, and what no crash may cause in one."""

import asyncio
import hashlib
import random
from collections import Counter

from plainloop import Agent, Context, Model, StepFailed, flow, tool
from plainloop.patterns import debate, escalate, pipeline, plan_and_execute, retry, router
from support.replies import use
from support.shop import effects, note
from support.teams import cast, plan, said, turn

PATTERNS = "delegate", "flow", "plan", "debate", "pipeline", "router", "retry", "escalate"


def make(pattern, url, store, pause=0.0):
    model = Model("openai-chat:gpt-6-luna", base_url=f"{url}/v1", retries=0)

    def effect(name, **options):
        async def work(context: Context, what: str) -> str:
            note(f"ran {name}:{what} {context.idempotency_key}")
            await asyncio.sleep(pause * random.random())
            return what

        return tool(work, name=name, **options) if options else work

    tools = [effect("read", read_only=True), effect("send", idempotent=False)]
    tools.append(effect("pay", approval=True))

    def agent(mark, name=None, model=model, **options):
        options = {"tools": tools, "instructions": f"[{mark}] {name}", **options}
        return Agent(model, name=name, **options)

    async def own(steps, text):
        async def branch(name):
            try:
                await steps.run(f"{name}-send", effect("send"), name)
            except StepFailed:
                await steps.review(f"{name}-check", name)
            await steps.run(f"{name}-work", pipeline(agent("worker", name)), name)

        await asyncio.gather(branch("a"), branch("b"))
        return await steps.review("last", "Finished.")

    def lead():
        reader = agent("reader", tools=tools[:1]).as_tool("look", "")
        return agent("boss", tools=[reader, agent("worker").as_tool("work", "")], store=store)

    def check(answer):
        return None if answer == "Finished." else "Not yet"

    one, two = agent("worker", "one"), agent("worker", "two")
    strong = Model("openai-chat:strong", base_url=f"{url}/v1", retries=0)
    stages = one, tool(lambda text: "Next", name="next", read_only=True), two
    return {
        "delegate": lead,
        "flow": lambda: flow(own, store=store),
        "plan": lambda: plan_and_execute(model, one, review=True, store=store),
        "debate": lambda: debate([one, two], agent("judge"), rounds=1, store=store),
        "pipeline": lambda: pipeline(*stages, store=store),
        "router": lambda: router(model, {"one": (one, "")}, hand_over=True, store=store),
        "retry": lambda: retry(agent("learner"), check, attempts=99, store=store),
        "escalate": lambda: agent("clumsy", model=escalate(model, strong, errors=1), store=store),
    }[pattern]()


def reply(request):
    """Each effect is named after its conversation, so a child that is begun again repeats it."""
    note(f"asked {hashlib.sha256(request.raw).hexdigest()} -")
    what = hashlib.sha256(str(request.messages[:2]).encode()).hexdigest()[:8]
    acts = [use(name, what=what) for name in ("read", "send", "pay")]
    asks = [use("look", task="a"), use("look", task="b"), use("work", task="c")]

    def lead(request):
        if b"specialist" in request.raw:
            return "one"
        return "Finished." if "Results:" in said(request) else plan(a="", b="", c="ab")

    def learn(request):
        last = "Finished." if b"last attempt" in request.raw else "Wrong."
        return last if turn(request) else acts[:1]

    return cast(
        worker=[acts, "Finished."],
        reader=[acts[0], "Read."],
        boss=[asks, "Finished."],
        judge="Finished.",
        learner=learn,
        clumsy=[use("none"), acts, "Finished."],
        other=lead,
    )(request)


async def finish(runner, session):
    """As an operator would: approve, unless the call is in doubt."""
    asked = {}

    def witness(event):
        if event.type == "request":
            asked[str(event.data.get("in"))] = event.data["sha256"]
        elif event.type == "reply":
            note(f"answered {asked[str(event.data.get('in'))]} -")

    result = await runner._start(witness, "Go", session, key=session)
    while result.status != "done":
        assert result.status == "waiting", result
        undecided = await asyncio.to_thread(runner.sessions.pending)
        pending = [item for item in undecided if item.session == session]
        approve = [item.id for item in pending if not item.in_doubt]
        deny = {item.id: "In doubt" for item in pending if item.in_doubt}
        result = await runner._resume(witness, session, approve=approve, deny=deny)
    assert result.output == "Finished."


def violations(pattern, journal, provider):
    found, runs, keys, answered = set(), Counter(), {}, set()
    for line in effects():
        word, what, key = line.split(" ")
        if word == "answered":
            answered.add(what)
        elif word == "asked" and what in answered and pattern != "retry":  # which may ask the same
            found.add("work redone")
        elif word == "ran":
            runs[what] += 1
            if runs[what] > 1 and not what.startswith("read"):
                found.add("effect twice")
            if keys.setdefault(key, what) != what:
                found.add("key shared")
    begun, closed = set(), set()
    for record in journal:
        kind, data = record["type"], record["data"]
        place = str(data.get("in")), data.get("id")
        if (kind == "call" and place in closed) or (kind == "child_start" and place in begun):
            found.add("work redone")
        {"result": closed, "child_start": begun}.get(kind, set()).add(place)
    return found | ({"invalid request"} if provider.refused else set())
