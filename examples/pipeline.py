"""An agent reads an order, a function prices it, and an agent writes the reply.

plainloop run "Three kettles, please." --agent examples/pipeline.py
"""

import os

from pydantic import BaseModel

from plainloop import Agent
from plainloop.patterns import pipeline

MODEL = os.environ.get("PLAINLOOP_MODEL", "local")


class Order(BaseModel):
    item: str
    count: int


def price(order: Order) -> dict:
    return {"item": order.item, "count": order.count, "total_euros": 35 * order.count}


reader = Agent(MODEL, instructions="Extract the order.", output=Order)
writer = Agent(MODEL, instructions="Confirm this order to the customer, in one sentence.")
orders = pipeline(reader, price, writer)

if __name__ == "__main__":
    print(orders.run_sync("Three kettles, please.").output)
