"""Files where they meet steering, waits, history and handoffs."""

import base64

import pytest
from support.files import TEXT_ONLY, Cards, assert_rebuilt, forms, report
from support.replies import use
from support.samples import PNG

from plainloop import Agent, File, Wait

pytestmark = pytest.mark.usefixtures("readings")

SOON = 1e-6
LONG = "".join(f"Line {number} of the log.\n" for number in range(20_000))
IMAGE = {
    "type": "image_url",
    "image_url": {"url": f"data:image/png;base64,{base64.b64encode(PNG).decode()}"},
}
each_form = pytest.mark.parametrize(("spec", "form"), [("anthropic", "pdf"), (TEXT_ONLY, "text")])


def upload() -> File:
    raise Wait


def text_part(text, name="notes.txt"):
    url = f"data:text/plain;base64,{base64.b64encode(text.encode()).decode()}"
    return {"type": "file", "file": {"filename": name, "file_data": url}}


def with_result(*parts):
    entry = {"id": "a", "type": "function", "function": {"name": "get", "arguments": "{}"}}
    return [
        {"role": "user", "content": "Get it"},
        {"role": "assistant", "content": "", "tool_calls": [entry]},
        {"role": "tool", "tool_call_id": "a", "content": list(parts)},
    ]


def without_times(messages):
    return [{name: value for name, value in one.items() if name != "time"} for one in messages]


@each_form
def test_a_steering_message_keeps_its_files(provider, store, spec, form):
    agent = Agent(provider.model(spec), tools=[upload], extensions=[Cards()], store=store)
    provider.script(use("upload"), "Fine")
    agent.run_sync("Go", session="s")
    agent.run_sync(["And", report(), File(b"My card is 4111")], session="s", steer=True)
    agent.run_sync("Never mind the upload", session="s")
    assert forms(provider) == [None, form]
    assert b"My card is [card]" in provider.requests[1].raw
    assert "report.pdf" in agent.sessions.show("s")
    assert_rebuilt(agent, provider)
    assert agent.sessions.replay("s", agent) is None
