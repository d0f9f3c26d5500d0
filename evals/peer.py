"""The tasks in pydantic-ai, run in the peers' environment by compare.py.

It reads a line of JSON with the model's address and key, and then one for each task. It answers
each with a line of what happened.
"""

import asyncio
import functools
import json
import os
import sys

from desk import INSTRUCTIONS, STEPS, TOOLS
from pydantic_ai import Agent, AgentRunError, ModelRetry, RunUsage, UsageLimits
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

calls = []


def recorded(function):
    """A tool's error goes back to the model, as in plainloop. By default it would end the run."""

    @functools.wraps(function)
    def tool(**arguments):
        calls.append(call := {"name": function.__name__, "arguments": arguments, "status": "ok"})
        try:
            return function(**arguments)
        except Exception as error:
            call["status"] = "error"
            raise ModelRetry(f"{type(error).__name__}: {error}") from None

    return tool


async def attempt(agent, messages):
    calls.clear()
    outcome, history, used = {"calls": calls}, [], RunUsage()
    try:
        for message in messages:
            limits = UsageLimits(request_limit=used.requests + STEPS)
            result = await agent.run(
                message, message_history=history, usage=used, usage_limits=limits
            )
            outcome["answer"], history = result.output, result.all_messages()
    except AgentRunError as error:
        outcome |= {"status": "failed", "detail": str(error)}
    tokens = {"input_tokens": used.input_tokens, "output_tokens": used.output_tokens}
    return {**outcome, "usage": {**tokens, "steps": used.requests}}


async def main():
    url, key = json.loads(sys.stdin.readline())
    model = OpenAIChatModel("local", provider=OpenAIProvider(base_url=url, api_key=key))
    agent = Agent(
        model,
        instructions=INSTRUCTIONS,
        tools=[recorded(function) for function in TOOLS],
        retries=STEPS,
        model_settings={"temperature": 0, "max_tokens": 2048, "timeout": 3600},
    )
    for line in sys.stdin:
        print(json.dumps(await attempt(agent, json.loads(line))), flush=True)


if __name__ == "__main__":
    os.environ |= {"PYDANTIC_AI_NO_BANNER": "1", "PYDANTIC_AI_NO_VERSION_CHECK": "1"}
    asyncio.run(main())
