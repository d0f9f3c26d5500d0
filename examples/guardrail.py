"""A second request judges each message, and one that is off topic never reaches the agent.

plainloop run "How long should an egg boil?" --agent examples/guardrail.py
"""

import os

from plainloop import Agent, Model
from plainloop.extensions import Extension, Stop


class OnTopic(Extension):
    timeout = 120  # the local model is slow

    def __init__(self, judge: Model, topic: str):
        self.judge = judge
        self.topic = topic

    async def on_message(self, run, text):
        if run.source != "user":
            return
        question = f"Is this message about {self.topic}? Answer yes or no.\n\nThe message: {text}"
        reply = await self.judge.ask([{"role": "user", "content": question}])
        if not reply.text.strip().lower().startswith("yes"):
            raise Stop(f"I can only help with {self.topic}.")


model = Model(os.environ.get("PLAINLOOP_MODEL", "local"))
agent = Agent(model, extensions=[OnTopic(model, "cooking")])

if __name__ == "__main__":
    result = agent.run_sync("How long should an egg boil?")
    print(result.output or result.detail)
