"""The code that every actor runs. Each deploy gives it another VERSION."""

import asyncio
import os
import random

from support.shop import note

from plainloop import Agent, Context, Limits, Model, tool

CONTEXT = 2500
SECRET = "sk-simulation-secret"


def make(name="shop"):
    version = int(os.environ["VERSION"])

    def effect(kind, **options):
        async def work(context: Context, task: str):
            note(f"{kind} {task} {context.idempotency_key} {name} {context.session}")
            await asyncio.sleep(random.uniform(0, 0.02))
            return f"{kind} is done. {SECRET}"

        return tool(work, name=kind, **options)

    tools = [effect("read", read_only=True), effect("send"), effect("pay", approval=True)]
    if version % 2:
        tools.append(effect("extra"))
    return Agent(
        Model("openai-chat:m", base_url=os.environ["MODEL_URL"], api_key=SECRET, retries=0),
        instructions=f"Version {version % 3}. " * 100,
        tools=tools,
        store=os.environ["STORE"],
        limits=Limits(context=CONTEXT),
        compaction="window",
        name=name,
    )
