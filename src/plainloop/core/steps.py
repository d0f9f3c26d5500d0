"""The JSON protocol: each reply is one step, a thought and then one call or the answer.

A server that enforces the step's schema leaves a small model no way to invent a tool or a result.
"""

import json
from collections.abc import Iterator
from typing import Any

from plainloop.core import prompts
from plainloop.core.events import Content, Reply
from plainloop.core.text import Json, dumps, parse_json, shorten, unfenced


def instructions(tools: list[Json]) -> str:
    """The protocol and the tools in words, with no example that could be copied."""
    listing = [line for tool in tools for line in _described(tool)]
    return "\n".join(["Tools:", *listing, "", prompts.STEPS]) if tools else prompts.STEPS


def _described(tool: Json) -> Iterator[str]:
    parameters = tool["parameters"]
    yield f"- {tool['name']}: {tool['description']}"
    for name, given in parameters["properties"].items():
        rest = dict(given) if isinstance(given, dict) else {}
        note = rest.pop("description", "")
        if note:  # a small model reads words better, and the grammar still holds it to this
            rest.pop("pattern", None)
        kind = rest["type"] if rest.keys() - {"default"} == {"type"} else dumps(rest)
        optional = "" if name in parameters.get("required", ()) else ", optional"
        yield f"  - {name} ({kind}{optional}): {note}".rstrip(": ")
    if "$defs" in parameters:
        yield f"  - $defs: {dumps(parameters['$defs'])}"


def schema(tools: list[Json], output: Json | None) -> Json:
    definitions: Json = {}

    def embedded(inner: Json, prefix: str) -> Json:
        # References start at the root, so each schema's definitions move there under a prefix.
        moved: Json = json.loads(dumps(inner).replace('"#/$defs/', f'"#/$defs/{prefix}.'))
        definitions.update({f"{prefix}.{k}": v for k, v in moved.pop("$defs", {}).items()})
        return moved

    actions = [
        _record(tool={"const": tool["name"]}, arguments=embedded(tool["parameters"], tool["name"]))
        for tool in tools
    ]
    actions.append(_record(answer=embedded(output, "") if output else {"type": "string"}))
    step = _record(thought={"type": "string"}, action={"anyOf": actions})
    return {**step, "$defs": definitions} if definitions else step


def _record(**fields: Json) -> Json:
    return {
        "type": "object",
        "properties": fields,
        "required": list(fields),
        "additionalProperties": False,
    }


def read(reply: Json, *, typed: bool) -> Json:
    """Turn a reply whose text is a step into one with a thought, and a call or an answer."""
    text = reply["text"]
    if reply["calls"]:  # the server parsed a call by itself, and its own form is not a step
        return {**reply, "native": None}
    if reply["stop"] != "end" or not text.strip():
        return {**reply, "text": ""}
    try:
        step = parse_json(unfenced(text))
    except ValueError:
        step = None
    action = step.get("action", step) if isinstance(step, dict) else None
    if not isinstance(action, dict) or not (action.get("tool") or "answer" in action):
        return {**reply, "text": "", "stop": "invalid", "detail": prompts.STEPS}
    thought = "\n".join(filter(None, [reply["thought"], str(step.get("thought") or "")]))
    reply = {**reply, "text": "", "thought": thought, "step": text}
    if action.get("tool"):
        call = {
            "id": "",
            "name": str(action["tool"]),
            "arguments": dumps(action.get("arguments", {})),
        }
        return {**reply, "calls": [call]}
    answer = action["answer"]
    as_is = isinstance(answer, str) and not typed
    return {**reply, "text": answer if as_is else "" if answer is None else dumps(answer)}


def written(reply: Reply) -> str:
    """A reply as a step, also when it was made with native calls."""
    if reply.step:
        return reply.step
    actions: list[Any] = [
        {"tool": call.through or call.name, "arguments": call.proposed} for call in reply.calls
    ]
    thought = reply.text if actions else ""
    return "\n".join(
        dumps({"thought": thought, "action": action})
        for action in actions or [{"answer": reply.text}]
    )


def results(reply: Reply, shown: list[Content]) -> Content:
    """The results, and the request once more: a small model soon loses sight of its other parts."""
    lines = [
        (prompts.STEP_RESULT if call.status == "ok" else prompts.STEP_FAILURE).format(
            name=call.name, text=result.text or prompts.NO_OUTPUT
        )
        for call, result in zip(reply.calls, shown, strict=True)
    ]
    lines.append(prompts.STEP_REMINDER.format(request=shorten(reply.request, 300)))
    images = [image for result in shown for image in result.images]
    return Content("\n".join(lines), images)
