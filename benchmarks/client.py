"""One measurement, in a process of its own: client.py URL STORE KIND STEPS RUNS.

Prints the CPU seconds up to the first answer, and then those of a step in the later runs.
"""

import asyncio
import json
import sys
import time


def fetch(page: int) -> str:
    """Read one page."""
    return f"{page:>1024}"


def plainloop_runner(url, store, read_only):
    from plainloop import Agent, Limits, Model, tool

    model = Model("openai-chat:gpt-6-luna", base_url=url)  # a priced model, so each step is priced
    agent = Agent(
        model, tools=[tool(fetch, read_only=read_only)], store=store, limits=Limits(steps=None)
    )

    async def run(task):
        return (await agent.run(task)).output

    return run


def bare_runner(http, url):
    """The least that does the job: no journal, no checks, no timeouts."""

    async def run(task):
        messages = [{"role": "user", "content": task}]
        while True:
            async with http.post(
                f"{url}/chat/completions", json={"messages": messages}
            ) as response:
                event = (await response.text()).partition("\n")[0]
            reply = json.loads(event.removeprefix("data:"))["choices"][0]["delta"]
            if "tool_calls" not in reply:
                return reply["content"]
            messages.append({"role": "assistant", **reply})
            for call in reply["tool_calls"]:
                result = fetch(**json.loads(call["function"]["arguments"]))
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})

    return run


async def measure(run, steps, runs):
    assert await run("steps=2") == "Read 1 pages."
    first = time.process_time()
    for _ in range(runs):
        assert await run(f"steps={steps}") == f"Read {steps - 1} pages."
    print(first, (time.process_time() - first) / (steps * runs))


async def main(url, store, kind, steps, runs):
    if kind != "bare":
        return await measure(
            plainloop_runner(url, store, kind == "read-only"), int(steps), int(runs)
        )
    import aiohttp

    async with aiohttp.ClientSession() as http:
        await measure(bare_runner(http, url), int(steps), int(runs))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
