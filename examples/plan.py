"""Plan, review, execute. `plainloop run --review` does the same with any agent.

plainloop run "What is 12 * 34, and what is 56 * 78?" --agent examples/plan.py
"""

import os

from plainloop import Agent
from plainloop.patterns import plan_and_execute
from plainloop.tools import calculate

MODEL = os.environ.get("PLAINLOOP_MODEL", "local")

worker = Agent(MODEL, tools=[calculate], name="worker")
sums = plan_and_execute(MODEL, worker, abilities="a calculator", review=True)

if __name__ == "__main__":
    result = sums.run_sync("What is 12 * 34, and what is 56 * 78?")
    while result.pending:
        print(result.pending[0].arguments["value"])
        result = sums.resume_sync(result.session, approve=[result.pending[0].id])
    print(result.output)
