"""Many files and calls: many.py URL STORE KIND [SPEC].

With `files`, it prints the CPU of os.walk over 100,000 files, then of listing them by each pattern.
With `read_only` or `plain`, the CPU of a run whose one reply has 300 such calls, then 3,000.
"""

import asyncio
import logging
import os
import statistics
import sys
import time
from pathlib import Path

from plainloop import Agent, Limits, Model, tool
from plainloop.testing import ScriptedModel, call
from plainloop.tools import Workspace

PATTERNS = "*.md", "docs/*", "**/docs/**/*.*"  # each finds the one file that is not .txt


async def files(store):
    tree = Path(store).with_name("tree")
    for folder in (tree / f"d{number}" for number in range(1000)):
        folder.mkdir(parents=True)
        for number in range(100):
            (folder / f"f{number}.txt").touch()
    (tree / "d999/docs").mkdir()
    (tree / "d999/docs/it.md").touch()

    def walked():
        began = time.process_time()
        assert sum(len(names) for _, _, names in os.walk(tree)) == 100_001
        return time.process_time() - began

    async def listed(pattern):
        model = ScriptedModel(call("list_files", pattern=pattern), "Done")
        began = time.process_time()
        result = await Agent(model, tools=[Workspace(tree)], store=store).run("Go")
        assert result.calls[0].result == "d999/docs/it.md (0)"
        return time.process_time() - began

    return [[walked(), *[await listed(pattern) for pattern in PATTERNS]] for _ in range(5)]


async def calls(url, store, kind, spec):
    @tool(read_only=kind == "read_only")
    def fetch(page: int) -> str:
        """Fetch a page."""
        return f"{page:>1024}"

    logging.getLogger("plainloop").setLevel(logging.ERROR)  # it warns of the growth
    model = Model(spec, base_url=url, api_key="none", window=10_000_000)
    agent = Agent(model, tools=[fetch], store=store, limits=Limits(steps=3))

    async def timed(count):
        began = time.process_time()
        async for event in agent.stream(f"calls={count}"):
            result = event.data
        spent = time.process_time() - began
        assert [one.result for one in result.calls] == [f"{n:>1024}" for n in range(count)]
        assert result.output == "Done"
        return spent

    await timed(30)
    return [[await timed(count) for count in (300, 3000)] for _ in range(3)]


async def main(url, store, kind, spec=None):
    rounds = await (files(store) if kind == "files" else calls(url, store, kind, spec))
    print(*map(statistics.median, zip(*rounds, strict=True)))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
