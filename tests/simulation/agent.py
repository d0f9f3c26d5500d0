"""The code that every actor runs. Each deploy gives it another VERSION."""

import asyncio
import os
import random

from support.shop import note

from plainloop import Agent, Context, Limits, Model, Wait, tool

CONTEXT = 2500
DEADLINE_SECONDS = 0.3
SECRET = "sk-simulation-secret"


def make(name="shop"):
    version = int(os.environ["VERSION"])

    def effect(kind, **options):
        async def work(context: Context, task: str):
            note(f"{kind} {task} {context.idempotency_key} {name} {context.session}")
            await asyncio.sleep(random.uniform(0, 0.02))
            return f"{kind} is done. {SECRET}"

        return tool(work, name=kind, **options)

    def waiting(kind, timeout):
        async def work(context: Context, task: str) -> str:
            note(f"{kind} {task} {context.idempotency_key} {name} {context.session}")
            await asyncio.sleep(random.uniform(0, 0.1))  # in which its result can come early
            raise Wait(timeout)

        return tool(work, name=kind)

    tools = [
        effect("read", read_only=True),
        effect("send"),
        effect("pay", approval=True),
        effect("bid", expires=DEADLINE_SECONDS),
        waiting("ask", None),
        waiting("ring", DEADLINE_SECONDS),
    ]
    if version % 2:
        tools.append(effect("extra"))

    def member(role, name):
        return Agent(
            Model("openai-chat:m", base_url=os.environ["MODEL_URL"], api_key=SECRET, retries=0),
            instructions=f"Role: {role}. " + f"Version {version % 3}. " * 100,
            tools=tools,
            store=os.environ["STORE"],
            limits=Limits(context=CONTEXT),
            compaction="window",
            name=name,
        )

    shop, desk = member("shop", name), member("desk", "desk")
    shop.add_tools(desk.as_handoff("to_desk", "Hand over."))
    desk.add_tools(shop.as_handoff("to_shop", "Hand back."))
    return shop
