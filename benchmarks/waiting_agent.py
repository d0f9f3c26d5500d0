"""The agent file that idle.py serves."""

import os

from plainloop import Agent, Model, Wait

MONTH = 30 * 86_400


def fetch(page: int) -> str:
    """Ask for a page, which will come from outside."""
    raise Wait(timeout=MONTH)


model = Model("openai-chat:gpt-6-luna", base_url=os.environ["BENCH_MODEL_URL"])
agent = Agent(model, tools=[fetch])
