"""A scripted Chat Completions model. Asked "steps=N", it makes N-1 calls and then answers.

Asked "check" as well, it then reads back the result of step 3, and answers with what it found.
Asked "children=N", it delegates N tasks at once. Asked "slowly", it takes 500 ms for each reply.
Asked "whole", it answers with the number of 1 KB results that its last request really held.
"""

import asyncio
import json
import re
import socket

import uvloop
from aiohttp import web


def use(number, name, **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    call = {"index": 0, "id": f"call_{number}", "type": "function", "function": function}
    return {"tool_calls": [call]}, "tool_calls"


def reply(body):
    if b"Write the summary now" in body[-1000:]:
        return {"content": "Pages were read, one by one. " * 20}, "stop"
    if many := re.search(rb"children=(\d+)", body):
        if b'"tool_call_id"' in body:
            return {"content": f"{body.count(b'Read 0 pages.')} answered."}, "stop"
        calls = [use(n, "ask", task=f"steps=1 slowly {n}")[0] for n in range(int(many[1]))]
        return {
            "tool_calls": [c["tool_calls"][0] | {"index": n} for n, c in enumerate(calls)]
        }, "stop"
    steps = int(re.search(rb"steps=(\d+)", body)[1])
    latest = re.match(rb': ?"call_(\d+)', body.rpartition(b'"tool_call_id"')[2])
    made = int(latest[1]) + 1 if latest else 0
    if made + 1 < steps:
        return use(made, "fetch", page=made)
    if b" whole" in body[:5000]:
        results = [m["content"] for m in json.loads(body)["messages"] if m["role"] == "tool"]
        made = sum(result == f"{page:>1024}" for page, result in enumerate(results))
    if b"check" not in body[:5000]:
        return {"content": f"Read {made} pages."}, "stop"
    if made + 1 == steps:
        return use(made, "read_stored", id="call00003", search="code")
    return {"content": json.loads(body)["messages"][-1]["content"]}, "stop"


def count_tokens(body):
    """Four ASCII characters to a token, and one Chinese character."""
    narrow = len(body) if body.isascii() else len(body.decode().encode("ascii", "ignore"))
    return narrow // 4 + (len(body) - narrow) // 3


async def complete(request):
    body = await request.read()
    if b"slowly" in body[:5000] and b"children=" not in body[:5000]:
        await asyncio.sleep(0.5)
    delta, reason = reply(body)
    tokens = count_tokens(body)
    usage = {"prompt_tokens": tokens, "completion_tokens": 20, "total_tokens": tokens + 20}
    about = {"id": "reply", "created": 1, "model": "gpt-6-luna", "usage": usage}
    if b'"stream":true' not in body[:100]:
        choice = {"index": 0, "message": {"role": "assistant", **delta}, "finish_reason": reason}
        return web.json_response({**about, "object": "chat.completion", "choices": [choice]})
    choice = {"index": 0, "delta": delta, "finish_reason": reason}
    chunk = json.dumps({**about, "object": "chat.completion.chunk", "choices": [choice]})
    return web.Response(text=f"data: {chunk}\n\ndata: [DONE]\n\n", content_type="text/event-stream")


if __name__ == "__main__":
    app = web.Application(client_max_size=2**28)
    app.router.add_post("/chat/completions", complete)
    listener = socket.create_server(("127.0.0.1", 0), backlog=4096)
    print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    web.run_app(
        app, sock=listener, print=None, backlog=4096, access_log=None, loop=uvloop.new_event_loop()
    )
