"""A support agent that needs a person's approval to refund. It runs on the local model.

plainloop run "Refund order A1" --agent examples/refunds.py
"""

from plainloop import Agent, Context, tool

ORDERS = {"A1": {"item": "kettle", "paid": 35.0}}


@tool(read_only=True)
def find_order(order_id: str) -> dict:
    """Look up an order, and what was paid for it."""
    if order_id not in ORDERS:
        raise LookupError(f"There is no order {order_id}.")
    return ORDERS[order_id]


@tool(approval=True, approver="operator")  # in the service, a customer cannot approve their own
def refund(context: Context, order_id: str, amount: float) -> str:
    """Send money back to the customer."""
    with open("refunds.log", "a", encoding="utf-8") as ledger:
        print(context.idempotency_key, order_id, amount, file=ledger)
    return f"Refunded {amount} for {order_id}."


agent = Agent(
    "local",
    instructions="Look an order up before you refund it, and refund what was paid.",
    tools=[find_order, refund],
    name="support",
)
