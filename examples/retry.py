"""A task that is tried again, with what was wrong, until a check passes.

plainloop run "Write a slogan for a kettle." --agent examples/retry.py
"""

import os

from plainloop import Agent
from plainloop.patterns import retry

MODEL = os.environ.get("PLAINLOOP_MODEL", "local")


def is_short(slogan: str) -> str | None:
    words = len(slogan.split())
    return f"It has {words} words, and may have 6." if words > 6 else None


slogans = retry(Agent(MODEL), is_short, attempts=3)

if __name__ == "__main__":
    print(slogans.run_sync("Write a slogan for a kettle.").output)
