"""The agent file of the tests that start real service processes."""

import asyncio
import os

from plainloop import Agent, Context, Model, tool
from plainloop.stores import base

base.LEASE_SECONDS = float(os.environ.get("TEST_LEASE_SECONDS", base.LEASE_SECONDS))


def _effect(name, **options):
    async def work(context: Context, seconds: float = 0):
        with open("effects.log", "a") as log:
            log.write(f"{name} {context.session}\n")
        await asyncio.sleep(seconds)
        return name

    return tool(work, name=name, **options)


_tools = [_effect("read", read_only=True), _effect("send"), _effect("pay", approval=True)]
_hidden = Agent("local")
shop = Agent(Model("openai-chat:gpt-6-luna"), tools=_tools)
