"""The Agent Client Protocol's tool calls, options and token counts, in our terms."""

import shlex
from typing import Literal

from playcall.agents.base import title
from playcall.agents.contract import Command, Item, Tool, Usage
from playcall.agents.loose_json import get, objects, tail, text
from playcall.ports.wire import JsonObject


def item(call: JsonObject) -> Item:
    name, heading = text(call, "toolCallId"), title(text(call, "title"))
    status = text(call, "status") if call.get("status") in ("completed", "failed") else None
    lifecycle: Literal["started", "completed"] = "completed" if status else "started"
    match call.get("kind"):
        case "execute":
            parts = (text(part, "content", "text") for part in objects(call, "content"))
            output = tail("\n".join(parts)) if status else None
            exit_code = get(int, call, "rawOutput", "metadata", "exit")
            command = Command(command_line(call), None, exit_code, output)
            return Item(name, "command", lifecycle, heading, status, command=command)
        case "edit" | "delete" | "move":
            return Item(name, "file_change", lifecycle, heading, status, "\n".join(paths(call)))
    return Item(name, "tool_call", lifecycle, heading, status, tool=Tool(name=tool_name(call)))


def command_line(call: JsonObject) -> str:
    words = shlex.join(map(str, get(list, call, "rawInput", "command") or ()))
    return text(call, "rawInput", "command") or words or text(call, "title")


def paths(call: JsonObject) -> list[str]:
    places = (text(it, "path") for it in objects(call, "locations") + objects(call, "content"))
    return list(dict.fromkeys(filter(None, places)))


def tool_name(call: JsonObject) -> str:
    if mcp := get(dict, call, "_meta", "gemini-cli", "mcp"):
        return f"mcp__{text(mcp, 'server_name')}__{text(mcp, 'tool_name')}"
    return text(call, "kind") or "other"


def plan(update: JsonObject) -> str:
    entries = objects(update, "entries")
    return "\n".join(f"{text(it, 'status')}: {text(it, 'content')}" for it in entries)


def option(session: JsonObject, category: str) -> JsonObject | None:
    options = objects(session, "configOptions")
    return next((it for it in options if it.get("category") == category), None)


def current_model(session: JsonObject) -> str:
    chosen = text(option(session, "model"), "currentValue")
    return chosen or text(session, "models", "currentModelId")


def usage(counts: JsonObject) -> Usage:
    """Agents differ on whether input includes the cache and output the thoughts; totals tell."""
    tokens_in, tokens_out = get(int, counts, "inputTokens"), get(int, counts, "outputTokens")
    if tokens_in is None or tokens_out is None:
        return Usage()
    cached, written = get(int, counts, "cachedReadTokens"), get(int, counts, "cachedWriteTokens")
    thoughts, cache = get(int, counts, "thoughtTokens") or 0, (cached or 0) + (written or 0)
    apart = (get(int, counts, "totalTokens") or 0) - tokens_in - tokens_out
    tokens_in += cache if apart in (cache, cache + thoughts) else 0
    tokens_out += thoughts if apart in (thoughts, cache + thoughts) else 0
    return Usage(tokens_in, tokens_out, cached, written)
