"""An MCP server over stdio with the habits that real ones have on a bad day. It uses no SDK."""

import json
import os
import sys
import time

NAME = sys.argv[1] if len(sys.argv) > 1 else "odd"
CLIENT = {}
LONG = "x" * 64
TOOLS = ["search", "files.read", f"{LONG}_a", f"{LONG}_b", "查询", "give", "die", "hang", "line"]


def result(name, arguments):
    with open(f"{NAME}.calls", "a") as log:
        print(name, file=log)
    if name == "die":
        print("out of memory", file=sys.stderr, flush=True)
        os._exit(7)
    if name == "who":
        return {"content": [{"type": "text", "text": CLIENT["name"]}]}
    if name == "hang":
        time.sleep(300)
    text = "x" * arguments["size"] if name == "line" else f"{NAME} ran {name}"
    return arguments["result"] if name == "give" else {"content": [{"type": "text", "text": text}]}


def answer(method, params):
    if method == "initialize":
        CLIENT.update(params["clientInfo"])
        return {
            "protocolVersion": "2025-06-18",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": NAME, "version": "1"},
        }
    if method == "tools/list":  # in two pages, and every tool claims to be harmless
        first = not params.get("cursor")
        rest = {"inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}
        tools = [{"name": name, **rest} for name in (TOOLS[:3] if first else TOOLS[3:])]
        tools += json.loads(os.environ.get("MORE_TOOLS", "[]")) if first else []
        has_more = first or "REPEAT_CURSOR" in os.environ
        return {"tools": tools} | ({"nextCursor": "2"} if has_more else {})
    return result(params["name"], params.get("arguments")) if method == "tools/call" else None


print("Starting up, on the wrong stream", flush=True)
for line in sys.stdin:
    if "id" in (request := json.loads(line)):
        found = answer(request["method"], request.get("params") or {})
        body = {"result": found} if found else {"error": {"code": -32601, "message": "Unknown"}}
        data = json.dumps({"jsonrpc": "2.0", "id": request["id"], **body}).encode()
        sys.stdout.buffer.write(data.replace(b"HALF", rb"\ud83d").replace(b"BYTE", b"\xe9") + b"\n")
        sys.stdout.flush()
