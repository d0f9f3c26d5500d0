"""A shop's support desk: two agents, files, a question, a callback, and an approval that expires.

plainloop chat --agent examples/support_desk.py --file photo-of-the-kettle.jpg
"""

import os

from pydantic import BaseModel

from plainloop import Agent, Context, File, Wait, tool
from plainloop.tools import ask_user

MODEL = os.environ.get("PLAINLOOP_MODEL", "local")
DAY = 24 * 60 * 60
ORDERS = {"A1": {"item": "kettle", "paid": 35.0}}


class Pickup(BaseModel):
    day: str


@tool(read_only=True)
def find_order(context: Context, order_id: str) -> dict:
    """Look up an order, and what was paid for it."""
    context.progress("Searching the orders")
    if order_id not in ORDERS:
        raise LookupError(f"There is no order {order_id}.")
    return ORDERS[order_id]


@tool(read_only=True)
def read_warranty() -> File:
    """The terms on which a faulty item is taken back."""
    return File(b"A faulty item is collected and refunded within two years.", "warranty.txt")


@tool
def book_pickup(context: Context, order_id: str) -> Pickup:
    """Have a courier collect a faulty item."""
    # The courier calls back with this key, hours later: resume(session, results={key: pickup}).
    with open("pickups.log", "a", encoding="utf-8") as courier:
        print(context.idempotency_key, order_id, file=courier)
    raise Wait(timeout=2 * DAY)


@tool(approval=True, approver="operator", expires=3 * DAY)
def refund(context: Context, order_id: str, amount: float) -> str:
    """Send money back to the customer."""
    with open("refunds.log", "a", encoding="utf-8") as ledger:
        print(context.idempotency_key, order_id, amount, file=ledger)
    return f"Refunded {amount} for {order_id}."


billing = Agent(
    MODEL,
    name="billing",
    instructions="You handle refunds. Look an order up first, and refund what was paid.",
    tools=[find_order, refund],
)
agent = Agent(
    MODEL,
    name="desk",
    instructions="You answer a shop's customers. If you need an order's id, use ask_user.",
    tools=[
        ask_user,
        find_order,
        read_warranty,
        book_pickup,
        billing.as_handoff("transfer_to_billing", "Use this for any refund."),
    ],
)
billing.add_tools(agent.as_handoff("transfer_to_desk", "Use this for anything but refunds."))
