"""The JSON protocol: each reply is one step, a thought and then one call or the answer.

A server that enforces the step's schema leaves a small model no way to invent a tool or a result.
Every choice of wording here was made for such a model, on the tasks of `make eval`.

Frozen, but for `instructions`, `read` and `rewritten`: what is rendered must never change.
"""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from plainloop.core.conversation import CallState, Content, Reply
from plainloop.core.prompts import Prompts
from plainloop.core.records import ReplyData
from plainloop.core.state import State
from plainloop.core.text import Json, call_text, dumps, is_chinese, parse_json, shorten, unfenced

REQUEST_SHOWN = 300  # characters of the user's message, which is repeated after results

# Renderer 1's words for results, kept so that the requests it made can be rebuilt.
_RESULT_1 = "Result of {name}: {text}"
_REMINDER_1 = (
    '\nCheck every part of my request: "{request}"\n'
    "In your thought, list the parts that are done and the parts that are left. "
    "Then take the next step."
)
_LOOK_BACK = 12  # items of history, so that a step costs the same however long the run


def final(tools: list[Json]) -> str:
    """The answer is given by a call of this name: after one call, a small model only makes more."""
    name, taken = "final_answer", {tool["name"] for tool in tools}
    while name in taken:
        name += "_"
    return name


def instructions(tools: list[Json], prompts: Prompts) -> str:
    """The protocol and the tools in words, with no example that could be copied."""
    listing = [line for tool in tools for line in _described(tool)]
    answering = prompts.final_step.format(final=final(tools))
    return "\n".join(["Tools:", *listing, answering, "", prompts.steps])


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
    definitions: Json = {}
    output = _answer_type(state)

    def embedded(inner: Json, prefix: str) -> Json:
        # References start at the root, so each schema's definitions move there under a prefix.
        moved: Json = json.loads(dumps(inner).replace('"#/$defs/', f'"#/$defs/{prefix}.'))
        definitions.update({f"{prefix}.{k}": v for k, v in moved.pop("$defs", {}).items()})
        return moved

    actions = [
        _record(tool={"const": tool["name"]}, arguments=embedded(tool["parameters"], tool["name"]))
        for tool in tools
    ]
    answer: Json = {"answer": embedded(output, "") if output else {"type": "string"}}
    if state.model.renderer == 1:
        actions.append(_record(**answer))
    else:
        if not output and is_chinese(state.run.input):  # or it goes on in its thought's English
            answer = {"language": {"const": "中文"}, **answer}
        name = final(state.setup["tools"])
        actions.append(_record(tool={"const": name}, arguments=_record(**answer)))
    step = _record(thought={"type": "string"}, action={"anyOf": actions})
    return {**step, "$defs": definitions} if definitions else step


def _answer_type(state: State) -> Json | None:
    """The schema of a step's answer, or None for plain text.

    Of a schema that a caller sent with the message, only `type` is used. The rest is the caller's
    own text, which must not reach the model without passing the hooks.
    """
    output: Json | None = state.setup["output"]
    asked = state.run.answer_schema or {}
    if not output and asked.get("type") in ("object", "array"):
        return {"type": asked["type"]}
    return output


def _record(**fields: Json) -> Json:
    return {
        "type": "object",
        "properties": fields,
        "required": list(fields),
        "additionalProperties": False,
    }


def action_of(state: State, step: Any) -> Json:
    """A step's `tool` and `arguments`, or its `answer`, as far as they are there."""
    action = step.get("action", step) if isinstance(step, dict) else None
    if not isinstance(action, dict):
        return {}
    if action.get("tool") != final(state.setup["tools"]):
        return action
    given = action.get("arguments")
    return {"answer": given["answer"]} if isinstance(given, dict) and "answer" in given else {}


def read(state: State, reply: Json) -> Json:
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
    action = action_of(state, step)
    if not (action.get("tool") or "answer" in action):
        answering = state.prompts.final_step.format(final=final(state.setup["tools"]))
        detail = f"{state.prompts.steps}\n{answering}"
        return {**reply, "text": "", "stop": "invalid", "detail": detail}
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
    if answer is None:
        return reply
    is_plain_text = isinstance(answer, str) and state.setup["output"] is None
    return {**reply, "text": answer if is_plain_text else dumps(answer)}


def written(state: State, reply: Reply) -> str:
    """A reply as a step, also when it was made with native calls."""
    if reply.json_step:
        return reply.json_step
    actions: list[Any] = [
        {"tool": call.through or call.name, "arguments": call.proposed} for call in reply.calls
    ]
    answer: Json = {"answer": reply.text}
    if state.model.renderer > 1:
        answer = {"tool": final(state.setup["tools"]), "arguments": answer}
    thought = reply.text if actions else ""
    return "\n".join(dumps({"thought": thought, "action": one}) for one in actions or [answer])


def rewritten(state: State, reply: ReplyData) -> str:
    """A step made anew from a reply's record, so that it holds no words that the record lacks."""
    if calls := reply.get("calls"):
        action = {"tool": calls[0]["name"], "arguments": parse_json(calls[0]["arguments"])}
    else:
        answer = reply.get("text", "")
        if _answer_type(state):
            with suppress(ValueError):
                answer = parse_json(answer)
        action = {"tool": final(state.setup["tools"]), "arguments": {"answer": answer}}
    return dumps({"thought": reply.get("thought", ""), "action": action})


def message(state: State, said: Content) -> Content:
    """The user's message, and the tools' names: by now a small model has forgotten them."""
    tools = state.setup["tools"]
    if said.role != "user" or state.model.renderer == 1 or not tools:
        return said
    names = _listed(tool["name"] for tool in tools)
    text = state.prompts.step_tools.format(text=said.text, names=names, final=final(tools))
    return Content(text, said.images, files=said.files)


def results(state: State, index: int, shown: list[Content]) -> Content:
    """The results at `history[index]`, and the request, of which a small model soon loses sight."""
    reply = state.history[index - 1]
    assert isinstance(reply, Reply)
    lines = []
    for call, result in zip(reply.calls, shown, strict=True):
        line, after = _words(state, call)
        made = shorten(call_text(call.name, call.arguments), 200)
        text = result.text or state.prompts.no_output
        lines.append(line.format(call=made, name=call.name, text=text))
    after = after.format(
        name=call.name,
        request=shorten(reply.request, REQUEST_SHOWN),
        earlier=_earlier(state, index, [call.name for call in reply.calls]),
        final=final(state.setup["tools"]),
    )
    images = [image for result in shown for image in result.images]
    files = [file for result in shown for file in result.files]
    return Content("\n".join([*lines, after]), images, files=files)


def _words(state: State, call: CallState) -> tuple[str, str]:
    """The line for a call's result, and what follows if that is the reply's last call."""
    prompts = state.prompts
    if state.model.renderer == 1:
        return _RESULT_1 if call.status == "ok" else prompts.step_not_run, _REMINDER_1
    if call.status == "ok":
        return prompts.step_result, prompts.after_result
    if call.status == "error":
        return prompts.step_error, prompts.after_error
    return prompts.step_not_run, prompts.after_not_run


def _earlier(state: State, index: int, latest: list[str]) -> str:
    """Names the run's results before these, and a call that failed just before them.

    A small model would fetch the first again, and never go back to the second.
    """
    calls: list[CallState] = []
    for item in state.history[max(state.visible.start, index - _LOOK_BACK) : index]:
        if isinstance(item, list):
            calls += item
        elif isinstance(item, Content) and item.role == "user":
            calls = []
    names = dict.fromkeys(call.name for call in calls if call.status == "ok")
    said = state.prompts.step_earlier.format(names=_listed(names)) if names else ""
    if calls and calls[-1].status == "error" and calls[-1].name not in latest:
        said += state.prompts.step_undone.format(name=calls[-1].name)
    return said


def _listed(names: Iterable[str]) -> str:
    return shorten(", ".join(names), 300)
