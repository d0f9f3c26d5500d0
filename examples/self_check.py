"""An agent that may not finish until it has checked its answer with a tool.

plainloop run "What is 17.5% of 2,340?" --agent examples/self_check.py
"""

import os

from plainloop import Agent
from plainloop.extensions import Extension, Finish, Note
from plainloop.tools import calculate


class CheckFirst(Extension):
    def decide(self, run, action):
        if not (isinstance(action, Finish) and action.status == "done"):
            return None
        if any(call.name == "calculate" and call.status == "ok" for call in run.calls):
            return None
        if run.notes.count("check") == 2:
            return Finish("failed", "unchecked", "The model would not check its answer.")
        return Note("check", "Check that with the calculate tool, and then answer again.")


MODEL = os.environ.get("PLAINLOOP_MODEL", "local")
agent = Agent(MODEL, tools=[calculate], extensions=[CheckFirst()])

if __name__ == "__main__":
    print(agent.run_sync("What is 17.5% of 2,340?").output)
