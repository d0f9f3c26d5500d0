"""The histories that real APIs answer with 400, written without any of plainloop's code."""

import hashlib
import itertools
import json
import re


class Refused(Exception):
    pass


def need(condition, message):
    if not condition:
        raise Refused(message)


def check(wire, body):
    need("\\u0000" not in json.dumps(body).replace("\\\\", ""), "NUL in the request")
    json.dumps(body, ensure_ascii=False).encode()  # fails on half a surrogate pair
    need("tool_choice" not in body or body.get("tools"), "tool_choice without tools")
    need(body.get("tool_choice", "none") in ("none", {"type": "none"}), "forced tool choice")
    need(body.get("tools", True), "empty tools")
    for tool in body.get("tools", []):
        _name(tool.get("function", tool)["name"])
    {"anthropic": _anthropic, "chat": _chat, "responses": _responses}[wire](body)


def binding(body, messages):
    """Claude's signature on thinking covers everything that came before it."""
    before = [body["model"], body.get("system"), body.get("tools"), messages]
    return hashlib.sha256(json.dumps(before).encode()).hexdigest()


def _name(name):
    need(re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", name), f"bad tool name {name!r}")


def _new_id(call_id, seen, pattern):
    need(re.fullmatch(pattern, call_id), f"bad call id {call_id!r}")
    need(call_id not in seen, f"call id {call_id!r} used twice")
    seen.add(call_id)
    return call_id


def _anthropic(body):
    messages, waiting, seen = body["messages"], [], set()
    need(body.get("max_tokens", 0) > 0, "max_tokens is required")
    need(messages[0]["role"] == "user", "the first message must be the user's")
    for index, message in enumerate(messages):
        blocks = message["content"]
        need(blocks, "empty message")
        results = [block for block in blocks if block["type"] == "tool_result"]
        need([block["tool_use_id"] for block in results] == waiting, "unpaired tool_use")
        need(blocks[: len(results)] == results, "results must come first")
        need(not results or message["role"] == "user", "results must be the user's")
        waiting = []
        for block in [*blocks, *(inner for result in results for inner in result["content"])]:
            if block["type"] == "text":
                need(block["text"].strip(), "empty text block")
            elif block["type"] == "tool_use":
                _name(block["name"])
                need(isinstance(block["input"], dict), "input must be an object")
                waiting.append(_new_id(block["id"], seen, r"[a-zA-Z0-9_-]+"))
            elif block["type"] == "thinking":
                bound = block["signature"] == binding(body, messages[:index])
                need(bound, "thinking is bound to a different conversation")
            elif block["type"] == "server_tool_use":
                rest = [later["role"] for later in messages[index:]]
                need(rest[1:2] != ["user"], "server_tool_use without its result")
    need(not waiting, "unanswered tool_use")
    paused = messages[-1]["content"][-1]["type"] == "server_tool_use"
    need(messages[-1]["role"] == "user" or paused, "prefill is not supported")


def _chat(body):
    messages, model, waiting, seen = body["messages"], body["model"], [], set()
    need(all(m["role"] != "system" for m in messages[1:]), "one leading system message only")
    need(messages[-1]["role"] != "assistant", "the last message is the assistant's")
    for before, message in itertools.pairwise(messages):
        if message["role"] == "tool":
            need(waiting and waiting.pop(0) == message["tool_call_id"], "orphan tool message")
            need(isinstance(message["content"], str), "a tool message holds only text")
            continue
        need(not waiting, "unanswered tool_calls")
        need(message["content"] or message.get("tool_calls"), "empty message")
        need(message.get("tool_calls", True), "empty tool_calls")
        if "mistral" in model and message["role"] == "user":
            need(before["role"] in ("system", "assistant"), f"user after {before['role']}")
        for number, call in enumerate(message.get("tool_calls", [])):
            _name(call["function"]["name"])
            need(isinstance(json.loads(call["function"]["arguments"]), dict), "bad arguments")
            shape = "[a-zA-Z0-9]{9}" if "mistral" in model else ".{1,40}"
            waiting.append(_new_id(call["id"], seen, shape))
            need("deepseek" not in model or "reasoning_content" in message, "no reasoning_content")
            need("gemini" not in model or number or "extra_content" in call, "no thought signature")
    need(not waiting, "unanswered tool_calls")


def _responses(body):
    items, waiting, seen = body["input"], [], set()
    need(body["store"] is False, "these tests store nothing")
    need(items[-1].get("role") != "assistant", "the last item is the assistant's")
    for item, following in zip(items, [*items[1:], {}], strict=True):
        kind = item.get("type", "message")
        if kind == "reasoning":
            need(item.get("encrypted_content"), "reasoning without its content")
            need(following.get("id"), "reasoning without its required following item")
        elif kind == "function_call":
            _name(item["name"])
            need(isinstance(json.loads(item["arguments"]), dict), "bad arguments")
            waiting.append(_new_id(item["call_id"], seen, ".{1,64}"))
        elif kind == "function_call_output":
            need(waiting and waiting.pop(0) == item["call_id"], "orphan function_call_output")
        else:
            need(item["content"], "empty message")
            need(not waiting, "unanswered function_call")
    need(not waiting, "unanswered function_call")
