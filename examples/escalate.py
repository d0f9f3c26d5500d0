"""A cheap model first, a strong one when it struggles, and a spare if a provider is down.

plainloop run "What is 17.5% of 2,340?" --agent examples/escalate.py
"""

import os

from plainloop import Agent, Model
from plainloop.patterns import escalate
from plainloop.tools import calculate

MODEL = os.environ.get("PLAINLOOP_MODEL", "local")

cheap = Model(MODEL, fallback="deepseek:deepseek-flash")
agent = Agent(escalate(cheap, "anthropic:claude-sonnet-5-6"), tools=[calculate])

if __name__ == "__main__":
    print(agent.run_sync("What is 17.5% of 2,340?").output)
