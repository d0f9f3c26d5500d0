"""What long runs cost: context.py URL STORE bill POLICY, or context.py URL STORE long LANGUAGE."""

import os
import sys
import time

from server import count_tokens

from plainloop import Agent, Limits, Model, tool

READ, WRITE = 0.1, 1.25  # the price of a cached and of a newly cached token
TEXTS = {"English": "The quick brown fox. " * 190, "Chinese": "敏捷的棕色狐狸跳过了懒狗。" * 77}


def run(url, store, steps, text, *, window=None, context=None, compaction="summary"):
    """The agent, and the CPU time at each call. A run that is shrunk ends with a look back."""
    times = []

    @tool(read_only=True)
    def fetch(page: int) -> str:
        """Read one page."""
        times.append(time.process_time())
        return f"{text} The code of page {page} is K{page * 7919}."

    model = Model("vllm:scripted", base_url=url, window=window)
    limits = Limits(steps=None, context=context)
    agent = Agent(model, tools=[fetch], store=store, limits=limits, compaction=compaction)
    check = " check" * bool(window or context)
    result = agent.run_sync(f"steps={steps}{check}", session="s")
    assert result.status == "done" and (not check or "K15838" in result.output)
    return agent, times


def bill(url, store, policy):
    """The input tokens of every request, summaries too: as they are, and at a cache's prices."""
    options = {} if policy == "all" else {"context": 50_000, "compaction": policy}
    agent, _ = run(url, store, 200, TEXTS["English"], **options)
    sent = sum(record["type"] == "request" for record in agent.sessions.records("s"))
    plain = cached = 0
    recent = [b""]
    for number in range(1, sent + 1):
        body = agent.sessions.request("s", number)
        shared = (os.path.commonprefix([body, earlier]) for earlier in recent)  # noqa: RUF071
        hit = max(map(count_tokens, shared))
        plain += count_tokens(body)
        cached += hit * READ + (count_tokens(body) - hit) * WRITE
        recent = [*recent[-1:], body]  # a summary's request can come between two steps
    print(plain, cached)


def long(url, store, language):
    """The largest request with its reply, then tokens and CPU for early and for late steps."""
    agent, times = run(url, store, 2002, TEXTS[language], window=8000)
    spent, totals, largest, room = 0, [], 0, 0
    for record in agent.sessions.records("s"):
        data = record["data"]
        room = data.get("max_tokens", room)
        if "usage" in data:
            spent += data["usage"]["input_tokens"]
            largest = max(largest, data["usage"]["input_tokens"] + room)
        totals += [spent] * (record["type"] == "call")
    assert largest <= 8000
    spans = (200, 600), (1600, 2000)
    tokens = [round((totals[end] - totals[start]) / 400) for start, end in spans]
    print(largest, *tokens, *((times[end] - times[start]) / 0.4 for start, end in spans))


if __name__ == "__main__":
    url, store, kind, option = sys.argv[1:]
    {"bill": bill, "long": long}[kind](url, store, option)
