"""One scripted provider for several agents, each known by a [mark] in its instructions."""

import json


def said(request):
    return request.messages[-1]["content"]


def plan(**needs):
    """Each task by its letter, with the letters of those that it needs."""
    tasks = [{"id": id, "task": f"Task {id}", "after": list(ids)} for id, ids in needs.items()]
    return json.dumps({"tasks": tasks})


def turn(request):
    """How many replies the conversation holds."""
    return sum(message.get("role") == "assistant" for message in request.messages)


def cast(**parts):
    """Each part is a reply, a function of the request, or a list with one of those a turn."""

    def reply(request):
        system = str(request.body.get("system") or request.messages[0])
        part = next((p for name, p in parts.items() if f"[{name}]" in system), parts.get("other"))
        part = part[min(turn(request), len(part) - 1)] if isinstance(part, list) else part
        return part(request) if callable(part) else part

    return reply
