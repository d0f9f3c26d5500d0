"""The JSON protocol: each reply is one step, a thought and then one call or the answer.

A server that enforces the step's schema leaves a small model no way to invent a tool or a result.
Every choice of wording here was made for such a model, on the tasks of `make eval`.
"""

import json
from collections.abc import Iterator
from typing import Any

from plainloop.core import prompts
from plainloop.core.events import Content, Reply
from plainloop.core.state import State
from plainloop.core.text import Json, call_text, dumps, is_chinese, parse_json, shorten, unfenced

# By a call's status: its result's line, and what follows the last such line.
_WORDS = {
    "ok": (prompts.STEP_RESULT, "\n" + prompts.AFTER_RESULT),
    "error": (prompts.STEP_ERROR, "\n" + prompts.AFTER_ERROR),
    None: (prompts.STEP_NOT_RUN, "\n" + prompts.AFTER_NOT_RUN),
}
_WORDS_1 = {
    "ok": (prompts.RESULT_1, prompts.REMINDER_1),
    None: (prompts.STEP_NOT_RUN, prompts.REMINDER_1),
}


def instructions(tools: list[Json]) -> str:
    """The protocol and the tools in words, with no example that could be copied."""
    listing = [line for tool in tools for line in _described(tool)]
    return "\n".join(["Tools:", *listing, "", prompts.STEPS]) if tools else prompts.STEPS


def _described(tool: Json) -> Iterator[str]:
    """A signature, and then a line for each parameter that needs more said."""
    parameters, named, details = tool["parameters"], [], []
    for name, given in parameters["properties"].items():
        rest = dict(given) if isinstance(given, dict) else {}
        note = rest.pop("description", "")
        if note:  # a small model reads words better, and the grammar still holds it to this
            rest.pop("pattern", None)
        simple = rest.keys() - {"default"} == {"type"}
        kind = f": {rest['type']}" if simple and rest["type"] != "string" else ""
        named.append(
            name + kind + ("" if name in parameters.get("required", ()) else " (optional)")
        )
        if said := " ".join(filter(None, [note, "" if simple or not rest else dumps(rest)])):
            details.append(f"  - {name}: {said}")
    yield f"- {tool['name']}({', '.join(named)}): {tool['description']}"
    yield from details
    if "$defs" in parameters:
        yield f"  - $defs: {dumps(parameters['$defs'])}"


def schema(state: State, tools: list[Json]) -> Json:
    """The model first says whether it needs a tool: asked only which, it picks one regardless."""
    definitions: Json = {}
    output, thought = state.setup["output"], {"type": "string"}

    def embedded(inner: Json, prefix: str) -> Json:
        # References start at the root, so each schema's definitions move there under a prefix.
        moved: Json = json.loads(dumps(inner).replace('"#/$defs/', f'"#/$defs/{prefix}.'))
        definitions.update({f"{prefix}.{k}": v for k, v in moved.pop("$defs", {}).items()})
        return moved

    calls: list[Json] = [
        {"tool": {"const": tool["name"]}, "arguments": embedded(tool["parameters"], tool["name"])}
        for tool in tools
    ]
    answer: Json = {"answer": embedded(output, "") if output else {"type": "string"}}
    if state.model.renderer == 1:
        step = _record(thought=thought, action={"anyOf": [_record(**a) for a in (*calls, answer)]})
    else:
        # Flat, because once it has opened an "action" a small model nearly always calls a tool.
        if not output and is_chinese(state.run.input):  # or it carries on in English
            answer = {"language": {"const": "中文"}, **answer}
        forms = [_record(thought=thought, need_tool={"const": True}, **call) for call in calls]
        forms.append(_record(thought=thought, need_tool={"const": False}, **answer))
        step = {"type": "object", "anyOf": forms}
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


def written(state: State, reply: Reply) -> str:
    """A reply as a step, also when it was made with native calls."""
    if reply.step:
        return reply.step
    actions: list[Any] = [
        {"tool": call.through or call.name, "arguments": call.proposed} for call in reply.calls
    ]
    thought = reply.text if actions else ""
    forms = (
        {"action": action} if state.model.renderer == 1 else {"need_tool": bool(actions), **action}
        for action in actions or [{"answer": reply.text}]
    )
    return "\n".join(dumps({"thought": thought, **form}) for form in forms)


def message(state: State, said: Content) -> Content:
    """The user's, and the tools' names: by now a small model has forgotten that it has any."""
    if said.role != "user" or state.model.renderer == 1 or not (names := tool_names(state)):
        return said
    return Content(prompts.STEP_TOOLS.format(text=said.text, names=names), said.images)


def tool_names(state: State, but: str = "") -> str:
    return shorten(", ".join(t["name"] for t in state.setup["tools"] if t["name"] != but), 300)


def results(state: State, reply: Reply, shown: list[Content]) -> Content:
    """The results, and what to do next: a small model soon loses sight of the request."""
    words, lines = _WORDS_1 if state.model.renderer == 1 else _WORDS, []
    for call, result in zip(reply.calls, shown, strict=True):
        line, after = words.get(call.status, words[None])
        made = shorten(call_text(call.name, call.arguments), 200)
        lines.append(line.format(call=made, name=call.name, text=result.text or prompts.NO_OUTPUT))
    lines.append(after.format(name=call.name, request=shorten(reply.request, 300)))
    return Content("\n".join(lines), [image for result in shown for image in result.images])
