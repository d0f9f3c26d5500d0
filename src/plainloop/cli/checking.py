"""The command that tests a provider."""

import json as json_module
import shutil
import textwrap
from contextlib import suppress
from typing import Annotated, Literal

from cyclopts import Parameter

from plainloop.cli.environment import default_model
from plainloop.cli.options import Flag, JsonFlag
from plainloop.cli.terminal import answer, as_json, say, show_logs
from plainloop.core.text import Json
from plainloop.errors import UsageError
from plainloop.evaluation.probes import Finding, Probes
from plainloop.inspection.wording import usage_text
from plainloop.runtime.blocking import block_on


def check(
    *,
    model: Annotated[str | None, Parameter(alias="-m")] = None,
    base_url: str | None = None,
    protocol: Literal["native", "json"] | None = None,
    window: int | None = None,
    option: Annotated[list[str] | None, Parameter(negative="")] = None,
    json: JsonFlag = False,
    debug: Flag = False,
) -> int:
    """Test a provider with a dozen small requests. Exits with 1 if an agent could not work.

    Args:
        model: VENDOR:MODEL. By default PLAINLOOP_MODEL, then the first key found, then local.
        base_url: Where the model is served.
        protocol: Use json for a model that is weak at native tool calls.
        window: The model's context size, in tokens.
        option: Any other option of Model, as in --option stream=false. It may be repeated.
        debug: Show each raw request and reply.
    """
    show_logs(debug=debug)
    flags = {"base_url": base_url, "protocol": protocol, "window": window}
    options = {name: value for name, value in flags.items() if value is not None}
    probes = Probes(model or default_model(), options | _parsed(option or []))
    say(f"Checking {probes.model.spec}", "dim")
    findings = block_on(_gathered(probes, printing=not json))

    works = all(one.outcome in ("ok", "not seen") for one in findings if one.essential)
    if json:
        rows = [one._asdict() for one in findings]
        report = {"model": probes.model.spec, "works": works, "checks": rows, "usage": probes.usage}
        answer(as_json(report))
    else:
        verdict = "can work" if works else "cannot work"
        answer(
            f"\n{usage_text(probes.usage)}\nAn agent {verdict} with this model, as it is set up."
        )
    return 0 if works else 1


def _parsed(pairs: list[str]) -> Json:
    options: Json = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not equals:
            raise UsageError("Write --option NAME=VALUE, as in --option stream=false.")
        options[name] = text
        with suppress(ValueError):  # then it is plain text, such as an effort
            options[name] = json_module.loads(text.lower() if text.isalpha() else text)
    return options


async def _gathered(probes: Probes, *, printing: bool) -> list[Finding]:
    findings = []
    async for finding in probes.findings():
        findings.append(finding)
        if printing:
            answer(_row(finding))
    return findings


def _row(finding: Finding) -> str:
    start = f"{finding.name:<23}{finding.outcome:<10}"
    width = max(40, shutil.get_terminal_size((120, 24)).columns - len(start))
    lines = textwrap.wrap(finding.detail, width, break_on_hyphens=False)
    if finding.advice:
        lines.append(f"Try {finding.advice}")
    indent = "\n" + " " * len(start)
    return (start + indent.join(lines)).rstrip()
