"""Card numbers never reach the model, the journal or a stream.

plainloop run "Which card paid for order A1?" --agent examples/redaction.py
"""

import os
import re

from plainloop import Agent, tool
from plainloop.extensions import Extension

CARD = re.compile(r"(?<!\d)\d(?:[ -]?\d){12,18}(?!\d)")


class HideCards(Extension):
    def on_message(self, run, text):
        return CARD.sub("[card]", text)

    def on_reply(self, run, text):
        return CARD.sub("[card]", text)

    def on_result(self, run, call, text):
        return CARD.sub("[card]", text)


@tool(read_only=True)
def find_order(order_id: str) -> dict:
    """Look up an order, and how it was paid for."""
    return {"item": "kettle", "card": "4111 1111 1111 1111"}


MODEL = os.environ.get("PLAINLOOP_MODEL", "local")
agent = Agent(MODEL, tools=[find_order], extensions=[HideCards()])

if __name__ == "__main__":
    print(agent.run_sync("Which card paid for order A1?").output)
