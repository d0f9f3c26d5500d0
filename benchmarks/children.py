"""Children side by side: children.py URL STORE KIND. Prints the seconds for 1 and for 100.

Only the children's model is slow, so a parent's own turns do not flatter the ratio.
"""

import asyncio
import statistics
import sys
import time

from plainloop import Agent, Limits, Model, flow


async def main(url, store, kind):
    model = Model("openai-chat:gpt-6-luna", base_url=url)
    child, options = Agent(model), {"store": store, "limits": Limits(steps=500)}

    @flow(**options)
    async def gathered(steps, text: str) -> str:
        numbers = range(int(text.removeprefix("children=")))
        said = await asyncio.gather(*(steps.run(str(n), child, "steps=1 slowly") for n in numbers))
        return f"{said.count('Read 0 pages.')} answered."

    lead = Agent(model, tools=[child.as_tool("ask", "Ask.")], **options)

    async def timed(count):
        began = time.perf_counter()
        result = await (gathered if kind == "flow" else lead).run(f"children={count}")
        assert result.output == f"{count} answered."
        return time.perf_counter() - began

    await timed(1)
    pairs = [[await timed(count) for count in (1, 100)] for _ in range(5)]
    print(*map(statistics.median, zip(*pairs, strict=True)))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
