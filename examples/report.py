"""A flow of your own: an outline, a person's review, and then every part at once.

plainloop run "Tides" --agent examples/report.py
"""

import asyncio
import os

from pydantic import BaseModel

from plainloop import Agent, Steps, flow

MODEL = os.environ.get("PLAINLOOP_MODEL", "local")


class Outline(BaseModel):
    parts: list[str]


planner = Agent(MODEL, instructions="Outline a report in two parts.", output=Outline)
writer = Agent(MODEL, instructions="Write two sentences on the subject.")


@flow
async def report(steps: Steps, topic: str) -> str:
    outline = await steps.review("check", await steps.run("outline", planner, topic))
    parts = [steps.run(f"part-{n}", writer, part) for n, part in enumerate(outline.parts)]
    return "\n\n".join(await asyncio.gather(*parts))


if __name__ == "__main__":
    result = report.run_sync("Tides")
    print(result.pending[0].arguments["value"])
    print(report.resume_sync(result.session, approve=[result.pending[0].id]).output)
