"""The agent file that service.py serves."""

import os

from runners import fetch

from plainloop import Agent, Model, tool

model = Model("openai-chat:gpt-6-luna", base_url=os.environ["BENCH_MODEL_URL"])
agent = Agent(model, tools=[tool(fetch, read_only=True)])
