"""A long session's size on disk, and what resuming it costs: storage.py URL STORE STEPS."""

import sys
import time
from pathlib import Path

from runners import fetch

from plainloop import Agent, Limits, Model, tool


def main(url, store, steps):
    def agent():
        model = Model("openai-chat:gpt-6-luna", base_url=url)
        return Agent(model, tools=[tool(fetch, read_only=True)], store=store)

    task = f"steps={steps + 1}"
    assert agent().run_sync(task, session="s", limits=Limits(steps=steps)).reason == "steps"
    size = sum(file.stat().st_size for file in Path(store).parent.iterdir())
    times = []
    for _ in range(5):
        fresh = agent()
        fork = fresh.sessions.fork("s")
        started = time.process_time()
        result = fresh.resume_sync(fork, limits=Limits(steps=None))
        times.append(time.process_time() - started)
        assert result.output == f"Read {steps} pages."
    print(size, sorted(times)[2])


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
