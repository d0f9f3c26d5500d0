"""One scripted provider for several agents, each known by a [mark] in its instructions."""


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
