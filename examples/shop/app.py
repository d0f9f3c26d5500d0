"""The service behind a shop's own sign-in: uvicorn examples.shop.app:app"""

import os

from fastapi import FastAPI, Request

from plainloop import Agent, tool
from plainloop.server import create_app

SIGNED_IN = {"cookie-of-ana": "ana", "cookie-of-boss": "boss"}  # stands for the shop's sessions


@tool(approver="operator")
def refund(order_id: str, amount: float) -> str:
    return f"Refunded {amount} for {order_id}."


def user(request: Request) -> str | None:
    return SIGNED_IN.get(request.cookies.get("shop", ""))


desk = create_app(
    {"support": Agent(os.environ.get("PLAINLOOP_MODEL", "local"), tools=[refund], store="shop.db")},
    user=user,
    operator=lambda request: user(request) == "boss",
    origins=["http://localhost:3000"],  # the shop's front end
)
app = FastAPI(lifespan=desk.router.lifespan_context)
app.mount("/desk", desk)
