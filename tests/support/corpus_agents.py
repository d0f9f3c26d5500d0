"""The agents of the frozen corpus, on the public API alone.

Replay and resume compare these with what is stored, so a change here needs a new corpus.
"""

import asyncio

from pydantic import BaseModel

from plainloop import Agent, Context, Cut, Limits, Steps, Tool, flow, tool
from plainloop.tools import Memory, Python
from support.samples import PNG
from support.shop import note

ENGLISH = "The river rose in the night. "
CHINESE = "河水在夜里上涨了。"

# Each vendor but `local`, which starts a server of its own. "steps/llamacpp" has its settings.
DIALECTS = {
    "anthropic": "anthropic:claude-haiku-4-5",
    "openai": "openai:gpt-4o",
    "openai-responses": "openai-responses:gpt-6-luna",
    "openai-chat": "openai-chat:gpt-6-luna",
    "deepseek": "deepseek:deepseek-flash",
    "qwen": "qwen:qwen-plus",
    "qwen-cn": "qwen-cn:qwen-plus",
    "glm": "glm:glm-5.3",
    "glm-cn": "glm-cn:glm-5.3",
    "kimi": "kimi:kimi-k3",
    "kimi-cn": "kimi-cn:kimi-k3",
    "openrouter": "openrouter:anthropic/claude-haiku-4-5",
    "gemini": "gemini:gemini-3.8-flash",
    "groq": "groq:openai/gpt-oss-120b",
    "mistral": "mistral:mistral-medium-latest",
    "ollama": "ollama:gemma3",
    "vllm": "vllm:small",
    "llamacpp": "llamacpp:small",
}


class Place(BaseModel):
    name: str
    parts: list["Place"] = []


class Profile(BaseModel):
    city: str | None = None


@tool(read_only=True)
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@tool(read_only=True)
def text(size: int, chinese: bool = False):
    """Give that many characters."""
    return ((CHINESE if chinese else ENGLISH) * size)[:size]


@tool(read_only=True)
def photo():
    """Take a photo."""
    return PNG


@tool(read_only=True)
def fail(why: str):
    """Raise an error."""
    raise ValueError(why)


@tool(read_only=True)
def count(place: Place, scale: float = 1.0):
    """Count the parts of a place."""
    return len(place.parts) * scale


@tool(idempotent=True)
def put(context: Context, what: str):
    """Store something. It is safe to repeat."""
    note(f"put {what} {context.idempotency_key}")
    return "stored"


@tool
def send(what: str):
    """Send something. It is not safe to repeat."""
    note(f"send {what}")
    return "sent"


@tool(approval=True)
def pay(amount: int):
    """Pay, once a person approves."""
    note(f"pay {amount}")
    return "paid"


READING = [add, text, photo, fail]
WRITING = [put, send, pay]


def gauge(number):
    schema = {"type": "object", "properties": {"unit": {"type": "string"}}}
    return Tool(f"gauge_{number}", f"Read gauge {number}.", schema, lambda unit: f"7 {unit}")


def keep_two(history):
    return Cut(drop=max(0, len(history.rounds) - 2), summary="Some texts were read.")


def stub_all(history):
    return Cut(stub=len(history.rounds))


def broken_policy(history):
    raise ValueError("no policy today")


def in_turn(provider):
    """A model function that moves on at each step, so that each is shown the others' replies."""
    vendors = "anthropic", "deepseek", "gemini", "mistral", "openai-responses"
    models = [provider.model(DIALECTS[vendor]) for vendor in vendors]
    models.append(provider.model("vllm:small", protocol="json"))
    return lambda progress: models[progress.usage.steps % len(models)]


def orders(worker, store):
    @flow
    async def receipt(steps: Steps, order: str) -> str:
        return await steps.run("send", send, f"receipt for {order}")

    @flow(store=store)
    async def orders(steps: Steps, order: str) -> str:
        await steps.run("announce", send, "first")
        sums = [steps.run(f"sum-{n}", add, n, n) for n in (1, 2)]
        amount = await steps.review("check", sum(await asyncio.gather(*sums)))
        await steps.run("work", worker, f"Pay {amount}.", conversation="desk")
        await steps.run("receipt", receipt, order)
        return await steps.run("report", worker, "How did it go?", conversation="desk")

    return orders


def agent_for(session, provider, store):
    """The agent or flow of a session. A session is named KIND or KIND/VARIANT."""

    def agent(model=None, tools=READING, **options):
        return Agent(model or provider.model(), tools=tools, store=store, **options)

    def small(model=None, **options):
        return agent(model, limits=Limits(context=2000), **options)

    def worker():
        return Agent(provider.model("anthropic"), tools=WRITING, name="worker")

    model = provider.model
    match session.split("/"):
        case ["dialect", vendor]:
            return agent(model(DIALECTS[vendor], thinking="high"), instructions="Be brief. 简短。")
        case ["reasoning", vendor]:
            return agent(model(DIALECTS[vendor], stream=False, thinking=True))
        case ["options", wire]:
            extra = {"top_p": 0.5, "tools": [{"type": "web_search", "name": "web_search"}]}
            options = {"stream": False, "send_reasoning": False, "images": False}
            return agent(model(wire, temperature=0.25, thinking=False, extra=extra, **options))
        case ["steps", "llamacpp"]:
            options = {"window": 8192, "images": False, "temperature": 0}
            return agent(model("llamacpp:small", protocol="json", **options), [*READING, pay])
        case ["steps", "long-names"]:
            gauges = [gauge(str(n) * 55) for n in range(5)]
            return agent(model("vllm:small", protocol="json"), [count, *gauges])
        case ["steps", vendor]:
            return agent(model(DIALECTS[vendor], protocol="json"))
        case ["renderer-1"]:
            return agent(model("vllm:small", protocol="json"))
        case ["typed", protocol]:
            return agent(model("vllm:small", protocol=protocol), [count], output=Place)
        case ["long", wire]:
            return agent(model(wire), limits=Limits(result=300))
        case ["stubs", "json"]:
            steps = model("vllm:small", protocol="json")
            return agent(steps, limits=Limits(context=5000), compaction=stub_all)
        case ["stubs", wire]:
            return agent(model(wire), limits=Limits(context=5000), compaction=stub_all)
        case ["summary", "other-model"]:
            return small(summary_model=model("anthropic"))
        case ["summary", "json"]:
            return small(model("vllm:small", protocol="json"))
        case ["summary", "no-tools"]:
            return small(tools=[])
        case ["summary", "failed"]:
            return small()
        case ["summary", vendor]:
            return small(model(DIALECTS[vendor]))
        case ["policy", name]:
            functions = {"function": keep_two, "broken": broken_policy}
            return small(compaction=functions.get(name, name))
        case ["overflow", _]:
            return agent(model(max_tokens=500, retries=0), compaction="rule")
        case ["budget"]:
            return agent(model(max_tokens=200))
        case ["search", protocol]:
            return agent(model("vllm:small", protocol=protocol), [gauge(n) for n in range(60)])
        case ["switch"]:
            return agent(in_turn(provider))
        case ["fallback"]:
            return agent(model("anthropic", retries=0, fallback=model("responses")))
        case ["pause" | "stale-thinking"]:
            return agent(model("anthropic"))
        case ["memory", _]:
            return agent(tools=[Memory(profile=Profile)])
        case ["code", *_]:
            return agent(tools=[Python(), add, *WRITING])
        case ["child", *_]:
            return agent(tools=[worker().as_tool("delegate", "Hand a task on.")], name="lead")
        case ["depth"]:
            endless = agent(tools=[])
            endless.add_tools(endless.as_tool("delegate", "Hand a task on."))
            return endless
        case ["flow", *_]:
            return orders(worker(), store)
        case ["top", *_]:
            return agent(model("anthropic"), WRITING)
        case ["notes" | "warnings" | "retry" | "time" | "fork" | "client" | "command-line", *_]:
            return agent()
    raise ValueError(f"No agent for {session}")
