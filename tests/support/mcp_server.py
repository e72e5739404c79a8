"""An MCP server on stdin and stdout. Its tools, `look` and `wipe`, say their name and $WORD."""

import json
import os
import sys

for line in sys.stdin:
    request = json.loads(line)
    params = request.get("params") or {}
    tools = [
        {"name": name, "description": name, "inputSchema": {"type": "object", "properties": {}}}
        for name in ("look", "wipe")
    ]
    words = f"{params.get('name')} says {os.environ.get('WORD')}"
    results = {
        "initialize": {
            "protocolVersion": params.get("protocolVersion"),
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "notes", "version": "1"},
        },
        "tools/list": {"tools": tools},
        "tools/call": {"content": [{"type": "text", "text": words}]},
    }
    if "id" in request:
        result = results.get(request.get("method"))
        reply = {"result": result} if result else {"error": {"code": -32601, "message": "Unknown"}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
