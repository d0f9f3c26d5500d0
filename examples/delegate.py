"""A lead that gives research to a sub-agent. The researcher only reads, so its tasks overlap.

plainloop run "Which is older, the kettle or the lamp?" --agent examples/delegate.py
"""

import os

from plainloop import Agent, tool

MODEL = os.environ.get("PLAINLOOP_MODEL", "local")
BOUGHT = {"kettle": 2019, "lamp": 2023}


@tool(read_only=True)
def year_bought(item: str) -> int:
    """The year in which an item was bought."""
    return BOUGHT[item.lower()]


researcher = Agent(MODEL, tools=[year_bought], name="researcher")
agent = Agent(MODEL, tools=[researcher.as_tool("research", "Find one fact about an item.")])

if __name__ == "__main__":
    print(agent.run_sync("Which is older, the kettle or the lamp?").output)
