"""A loop of your own that survives a kill: each request and each call is a step of a flow.

plainloop run "What is 17.5% of 2,340?" --agent examples/own_loop.py
"""

import os

from plainloop import Model, Steps, flow
from plainloop.tools import calculate

model = Model(os.environ.get("PLAINLOOP_MODEL", "local"))
tools = {"calculate": calculate}


@flow
async def mine(steps: Steps, task: str) -> str:
    messages = [{"role": "user", "content": task}]
    for turn in range(10):
        reply = await steps.ask(f"ask-{turn}", model, messages, tools=tools.values())
        messages.append(reply.message)
        if not reply.calls:
            return reply.text
        for n, call in enumerate(reply.calls):
            result = await steps.run(f"call-{turn}-{n}", tools[call.name], **call.arguments)
            messages.append({"role": "tool", "tool_call_id": call.id, "content": str(result)})
    return "I gave up."


if __name__ == "__main__":
    print(mine.run_sync("What is 17.5% of 2,340?").output)
