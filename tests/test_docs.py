"""The manual's examples run, and its links lead somewhere."""

import json
import re
import runpy
from pathlib import Path

import pytest
from support.replies import use
from support.samples import step

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = [
    pytest.param(code, id=f"{page.stem}-{number}")
    for page in PAGES
    for number, code in enumerate(
        re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    )
]


@pytest.mark.parametrize("code", EXAMPLES)
def test_an_example_runs(provider, monkeypatch, code):
    def reply(request):
        if (
            b'"name":"refund"' in request.raw
            and b"Refund" in request.last.encode()
            and len(request.messages) <= 2
        ):
            return use("refund", order_id="A1", amount=35)
        return '{"name": "Lima", "people": 11000000}'

    provider.script(otherwise=reply)
    for vendor in ("ANTHROPIC", "DEEPSEEK"):
        monkeypatch.setenv(f"{vendor}_BASE_URL", f"{provider.url}/v1")
    Path("example.py").write_text(code, "utf-8")
    result = runpy.run_path("example.py").get("result")
    assert result is None or result.status == "done"


def test_the_refunds_example_waits_and_then_pays_once(cli, served):
    calls = [("find_order", {"order_id": "A1"}), ("refund", {"order_id": "A1", "amount": 35})]
    served.script(
        *[step("", tool=name, arguments=given) for name, given in calls], step("", answer="Done")
    )
    flags = "--agent", ROOT / "examples/refunds.py", "-m", "openai:m", "--protocol", "json"
    (pending,) = json.loads(cli("run", "Refund order A1", *flags, "--json").stdout)["pending"]
    assert cli("approve", pending["id"]).stdout == "Done\n"
    assert Path("refunds.log").read_text().split()[1:] == ["A1", "35.0"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]
