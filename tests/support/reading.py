"""A long job for the context tests: a model that reads page after page."""

import json
import re

from plainloop import Agent, Limits, tool
from support.replies import Say, use
from support.server import Raw

ENGLISH, CHINESE = "The quick brown fox. ", "敏捷的棕色狐狸跳过了懒狗。"
TASK = "Read the pages one by one.\n  Keep  this spacing, and 这些字。"


def page_tool(text=ENGLISH * 190):
    @tool(read_only=True)
    def page(number: int) -> str:
        """Read one page."""
        return f"Page {number}. {text} The code of page {number} is K{number * 7919}."

    return page


def is_summary(request):
    return b"Write the summary now" in request.raw


def count(request):
    """A tokenizer that is harder on Chinese than our estimate: one token for two bytes."""
    text = request.raw.decode()
    narrow = len(text.encode("ascii", "ignore"))
    return narrow // 4 + (len(request.raw) - narrow) // 2


def room(request):
    body = request.body
    return body.get("max_tokens") or body.get("max_completion_tokens") or body["max_output_tokens"]


class Reader:
    """Reads `pages` pages, gives the `then` replies, and answers. Refuses what is over `window`."""

    def __init__(self, pages, *then, window=None, refusal=None, summary="SUMMARY", thought=""):
        self.script = iter([*(use("page", number=n) for n in range(1, pages + 1)), *then])
        self.window, self.refusal, self.summary, self.thought = window, refusal, summary, thought
        self.overflows, self.sizes = 0, []

    def __call__(self, request):
        size = count(request)
        if self.window and size + room(request) > self.window:
            self.overflows += 1
            said = f"prompt is too long: {size} tokens > {self.window} maximum"
            return self.refusal or Raw({"error": {"message": said}}, 400)
        self.sizes.append(size)
        if is_summary(request):
            return Say(self.summary, input=size) if isinstance(self.summary, str) else self.summary
        reply = next(self.script, None)
        reply = reply(request) if callable(reply) else reply
        if reply is None or "tool_choice" in request.body:
            return Say("Done", input=size)
        return Say(calls=[reply], input=size, thought=self.thought)


def reading_agent(model, context=None, text=ENGLISH * 190, limits=None, **options):
    limits = Limits(steps=None, context=context, **(limits or {}))
    return Agent(model, tools=[page_tool(text)], limits=limits, **options)


def kept(agent, kind, session="s"):
    return [r["data"] for r in agent.sessions.records(session) if r["type"] == kind]


def holds(request, text):
    return json.dumps(text, ensure_ascii=False)[1:-1] in request.raw.decode()


def pages_in(request):
    return [int(n) for n in re.findall(r"Page (\d+)\. ", request.raw.decode())]
