"""What must be true of a call before it runs: valid arguments, and perhaps a person's approval."""

import asyncio
import inspect
import logging
from dataclasses import dataclass

from plainloop.core import prompts
from plainloop.core.events import CallState
from plainloop.core.text import Json, shorten
from plainloop.tool import ALL_ARGUMENTS, Tool
from plainloop.typed.context import Context
from plainloop.typed.parameters import explain
from plainloop.typed.schema import unwrap

log = logging.getLogger("plainloop.tools")
_NAMED = 60  # tools in the answer to an unknown name


@dataclass
class Valid:
    call: CallState
    tool: Tool
    arguments: Json
    keywords: Json  # the arguments as the function takes them


def validate(tools: dict[str, Tool], call: CallState) -> Valid | str:
    """The call ready to run, or what the model should be told."""
    if not (tool := tools.get(call.name)):
        names = ", ".join(tools) or "none"
        if len(tools) > _NAMED:
            from difflib import get_close_matches

            close = get_close_matches(call.name[:80], tools, 10, 0)
            names = f"{', '.join(close)} and {len(tools) - len(close)} more"
        return prompts.NO_SUCH_TOOL.format(name=shorten(call.name, 80), names=names)
    if call.problem:
        return call.problem
    try:
        arguments = unwrap(call.arguments, tool.parameters, tool.parameters)
        return Valid(call, tool, arguments, tool._parameters.validate(arguments))
    except Exception as error:  # the user's validators can raise anything
        names = ", ".join(tool.parameters["properties"]) or "none"
        return prompts.BAD_ARGUMENTS.format(detail=f"{explain(error)} Parameters: {names}.")


async def needs_approval(valid: Valid, context: Context) -> bool:
    tool, rule = valid.tool, valid.tool.approval
    if not callable(rule):
        return bool(rule)
    known = tool.parameters["properties"]
    parameters = inspect.signature(tool.function).parameters.values()
    defaults = {
        p.name: p.default for p in parameters if p.name in known and p.default is not p.empty
    }
    arguments = defaults | valid.keywords
    offered = arguments | dict.fromkeys(tool._parameters.context, context)
    wanted = inspect.signature(rule).parameters
    if all(p.kind is not p.VAR_KEYWORD for p in wanted.values()):
        offered = dict.fromkeys(set(ALL_ARGUMENTS) - known.keys(), arguments) | offered
        offered = {name: value for name, value in offered.items() if name in wanted}
    try:
        verdict = rule(**offered)
        if inspect.isawaitable(verdict):
            verdict = await asyncio.wait_for(verdict, tool.timeout)
        return bool(verdict)
    except Exception as error:
        log.warning(
            "The approval rule of %s raised %s, so a person is asked.",
            tool.name,
            type(error).__name__,
        )
        return True
