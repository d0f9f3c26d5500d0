"""A PDF, ways to see how it was sent, and a hook that looks into files."""

import base64

from plainloop import File
from plainloop.extensions import Extension, Stop
from support.pdfs import pdf

REPORT = pdf("Sales rose by 41 percent", "", "Card 4111")
TEXT_ONLY = "vllm:m"


def report():
    return File(REPORT, "report.pdf")


def form(request):
    has_pdf = base64.b64encode(REPORT) in request.raw
    has_text = b"41 percent" in request.raw
    return {(1, 0): "pdf", (0, 1): "text", (0, 0): None}[has_pdf, has_text]


def forms(provider):
    return [form(request) for request in provider.requests]


def assert_rebuilt(agent, provider, session="s"):
    for number, request in enumerate(provider.requests, 1):
        assert agent.sessions.request(session, number) == request.raw


def file_part(data):
    url = f"data:application/pdf;base64,{base64.b64encode(data).decode()}"
    return {"type": "file", "file": {"filename": "report.pdf", "file_data": url}}


class Cards(Extension):
    def __init__(self):
        self.seen = set()

    def on_message(self, run, text):
        return self.screen("message", run, text)

    def on_result(self, run, call, text):
        return self.screen("result", run, text)

    def screen(self, hook, run, text):
        if "forbidden" in text:
            raise Stop("No.")
        if "4111" in text:
            self.seen.add((hook, run.source))
        return text.replace("4111", "[card]")
