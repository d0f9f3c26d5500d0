"""A session may refund 50 unasked, and 200 in all. A restart does not reset the sum.

plainloop run "Refund 35 euros for order A1." --agent examples/spending.py
"""

import os

from plainloop import Agent
from plainloop.extensions import Confirm, Deny, Extension


class RefundBudget(Extension):
    def before_call(self, run, call):
        if call.name != "refund":
            return None
        # A call can be judged more than once, so each is counted under its own key.
        key = run.context.idempotency_key
        amount = call.arguments["amount"]
        total = amount + sum(spent for other, spent in run.facts.items() if other != key)
        if amount <= 0 or total > 200:
            return Deny("Refunds in one conversation must be above 0, and at most 200 in all.")
        run.facts[key] = amount  # counted from now on, even if a person then refuses it
        if total > 50:
            return Confirm(f"This brings the refunds to {total:g}.")
        return None


def refund(order_id: str, amount: float) -> str:
    """Send money back to the customer."""
    return f"Refunded {amount:g} for {order_id}."


MODEL = os.environ.get("PLAINLOOP_MODEL", "local")
agent = Agent(MODEL, tools=[refund], extensions=[RefundBudget()])

if __name__ == "__main__":
    print(agent.run_sync("Refund 35 euros for order A1.").output)
