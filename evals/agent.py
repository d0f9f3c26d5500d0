"""The agent that `make eval` tests. Apart from its limit of steps, everything is the default."""

from desk import INSTRUCTIONS, STEPS, TOOLS

from plainloop import Agent, Limits

agent = Agent("local", instructions=INSTRUCTIONS, tools=TOOLS, limits=Limits(steps=STEPS))
