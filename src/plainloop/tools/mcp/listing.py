"""A server's list of tools, mended before the SDK reads it.

The SDK refuses the whole list if one tool in it departs from the standard.
"""

import warnings
from typing import Any

from mcp.client import MCPMessage, SendNext
from mcp.types.methods import validate_server_result

from plainloop.core.text import Json, shorten
from plainloop.typed.parameters import explain

_REVISION = "2025-11-25"  # of the standard, by which each tool is checked


async def mend_listing(message: MCPMessage[Any], call_next: SendNext) -> Json:
    result = await call_next(message)
    if message.method != "tools/list" or not isinstance(result.get("tools"), list):
        return result
    tools = [_mended(tool) for tool in result["tools"]]
    return {
        **result,
        "tools": [tool for tool in tools if _is_for_models(tool) and _is_usable(tool)],
    }


def _mended(tool: Any) -> Json:
    """A tool with no parameters often has an empty schema, or none. No output schema is used."""
    mended = dict(tool) if isinstance(tool, dict) else {}
    mended.pop("outputSchema", None)
    if isinstance(schema := mended.get("inputSchema") or {}, dict):
        mended["inputSchema"] = {"type": "object", **schema}
    return mended


def _is_for_models(tool: Json) -> bool:
    """A server with an app of its own can have tools that only the app's buttons may call."""
    match tool:
        case {"_meta": {"ui": {"visibility": list(callers)}}}:
            return "model" in callers
    return True


def _is_usable(tool: Json) -> bool:
    try:
        validate_server_result("tools/list", _REVISION, {"tools": [tool]})
    except ValueError as error:
        name = shorten(repr(tool.get("name")), 80)
        warnings.warn(f"Tool {name} is left out: {explain(error)}", stacklevel=1)
        return False
    return True
