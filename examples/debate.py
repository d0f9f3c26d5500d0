"""Two agents argue, and a third decides.

plainloop run "Should a small team write its own queue?" --agent examples/debate.py
"""

import os

from plainloop import Agent
from plainloop.patterns import debate

MODEL = os.environ.get("PLAINLOOP_MODEL", "local")

optimist = Agent(MODEL, instructions="Argue for it, in 50 words.", name="optimist")
sceptic = Agent(MODEL, instructions="Argue against it, in 50 words.", name="sceptic")
panel = debate([optimist, sceptic], Agent(MODEL, name="judge"), rounds=1)

if __name__ == "__main__":
    print(panel.run_sync("Should a small team write its own queue?").output)
