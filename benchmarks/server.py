"""A scripted Chat Completions model. Asked "steps=N", it makes N-1 calls and then answers."""

import json
import re
import socket

from aiohttp import web


async def complete(request):
    body = await request.read()
    steps, made = int(re.search(rb"steps=(\d+)", body)[1]), body.count(b'"tool_call_id"')
    if made + 1 < steps:
        function = {"name": "fetch", "arguments": json.dumps({"page": made})}
        call = {"index": 0, "id": f"call_{made}", "type": "function", "function": function}
        delta, reason = {"tool_calls": [call]}, "tool_calls"
    else:
        delta, reason = {"content": f"Read {made} pages."}, "stop"
    usage = {"prompt_tokens": len(body) // 4, "completion_tokens": 20}
    chunk = json.dumps({"choices": [{"delta": delta, "finish_reason": reason}], "usage": usage})
    return web.Response(text=f"data: {chunk}\n\ndata: [DONE]\n\n", content_type="text/event-stream")


if __name__ == "__main__":
    app = web.Application(client_max_size=2**28)
    app.router.add_post("/chat/completions", complete)
    listener = socket.create_server(("127.0.0.1", 0))
    print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    web.run_app(app, sock=listener, print=None)
