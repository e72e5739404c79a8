"""Claude Code's tool calls and token counts, in our terms."""

import base64
import functools
import json
import re

import attrs

from playcall.agents.base import title
from playcall.agents.contract import Command, Item, Tool, Usage
from playcall.agents.cost.tokens import add_usage
from playcall.agents.loose_json import get, number, objects, tail, text
from playcall.ports.wire import Json, JsonObject

SHELL_TOOLS = ("Bash", "Monitor")
EDIT_TOOLS = ("Edit", "Write", "NotebookEdit")
READ_TOOLS = ("Read", "Glob", "Grep")
WEB_TOOLS = ("WebFetch", "WebSearch")

_SUBJECT_KEYS = (
    (SHELL_TOOLS, ("command",)),
    (EDIT_TOOLS + READ_TOOLS, ("file_path", "notebook_path", "path", "pattern")),
    (WEB_TOOLS, ("url", "query")),
)
_API_KEYS = "input_tokens output_tokens cache_read_input_tokens cache_creation_input_tokens"
_MODEL_KEYS = "inputTokens outputTokens cacheReadInputTokens cacheCreationInputTokens"


def subject(tool: str, given: Json) -> str:
    """The command, path or address that a tool is to work on."""
    values = (text(given, key) for tools, keys in _SUBJECT_KEYS if tool in tools for key in keys)
    return next(filter(None, values), "")


def started(block: JsonObject) -> Item:
    call, name, given = text(block, "id"), text(block, "name"), block.get("input")
    target = subject(name, given)
    if name in SHELL_TOOLS:
        return Item(call, "command", "started", title(target), command=Command(target))
    heading = title(f"{name} {target}")
    if name in EDIT_TOOLS:
        return Item(call, "file_change", "started", heading, text=target, tool=Tool(name=name))
    details = json.dumps(given, ensure_ascii=False)
    if name == "TodoWrite":
        return Item(call, "plan", "started", "Plan", text=details)
    mcp = re.fullmatch("mcp__(.+?)__(.+)", name)
    tool = Tool(*mcp.groups()) if mcp else Tool(name=name)
    return Item(call, "tool_call", "started", heading, text=details, tool=tool)


def completed(item: Item, result: JsonObject) -> Item:
    failed = bool(result.get("is_error"))
    item = attrs.evolve(item, lifecycle="completed", status="failed" if failed else "completed")
    if not item.command:
        return item
    parts = (text(part, "text") for part in objects(result, "content"))
    output = text(result, "content") or "\n".join(parts)
    stated = re.match(r"Exit code (\d{1,3})\b", output)
    exit_code = 0 if not failed else int(stated[1]) if stated else None
    return attrs.evolve(item, command=Command(item.command.text, None, exit_code, tail(output)))


@attrs.define
class Answer:
    """Puts an answer together. Claude Code's own result is only its last block of text."""

    _earlier: str = ""
    _message_id: str = ""
    _text: str = ""
    _stop_reason: str = ""

    def add(self, message: Json) -> None:
        """Take an event's message, which holds one block of a model's response."""
        if text(message, "id") != self._message_id:
            if self._stop_reason == "max_tokens":  # The model is told to go on where it was cut.
                self._earlier += self._text
            elif self._stop_reason:  # With none, the stream broke and the request was made again.
                self._earlier = ""
            self._message_id, self._text, self._stop_reason = text(message, "id"), "", ""
        self._text += "".join(text(block, "text") for block in objects(message, "content"))
        self.stopped(text(message, "stop_reason"))

    def stopped(self, reason: str) -> None:
        self._stop_reason = reason or self._stop_reason

    def ending_in(self, result: str) -> str:
        return self._earlier + (self._text if result and result in self._text else result)


def is_metered(account: Json) -> bool:
    """Whether an account pays by the token. Under a subscription, list prices are still printed."""
    if text(account, "apiProvider") not in ("", "firstParty"):
        return True
    bearer = text(account, "tokenSource") in ("ANTHROPIC_AUTH_TOKEN", "apiKeyHelper")
    return bearer or text(account, "apiKeySource") not in ("", "none")


def streamed_usage(event: JsonObject) -> Usage | None:
    """What one streamed event adds. A request states its input first and its output last."""
    match event.get("event"):
        case {"type": "message_start", "message": {"usage": dict(counts)}}:
            return attrs.evolve(anthropic_usage(counts), output=0)
        case {"type": "message_delta", "usage": {"output_tokens": int(output)}}:
            return Usage(output=output)
    return None


def turn_usage(result: JsonObject, *, resumed: bool) -> Usage:
    """This turn's usage, subagents included. The result's own total covers earlier turns too."""
    if by_model := get(dict, result, "model_usage_since_last_result"):
        parts = (anthropic_usage(it, _MODEL_KEYS, _known_cost(it)) for it in by_model.values())
        total = functools.reduce(add_usage, parts)
        known = all(_known_cost(it) is not None for it in by_model.values())
        return total if known else attrs.evolve(total, cost_usd=None)
    cost = None if resumed else number(result, "total_cost_usd")
    return anthropic_usage(result.get("usage"), cost=cost)


def _known_cost(counts: Json) -> float | None:
    """Claude Code prices a model that it does not know, a local one too, as its default model."""
    return None if text(counts, "costBasis") == "unknown" else number(counts, "costUSD")


def anthropic_usage(counts: Json, keys: str = _API_KEYS, cost: float | None = None) -> Usage:
    """Anthropic's count of the input leaves out what was cached. Ours includes it."""
    fresh, output, cached, written = (get(int, counts, key) for key in keys.split())
    total = None if fresh is None else fresh + (cached or 0) + (written or 0)
    return Usage(total, output, cached, written, cost)


def png_block(image: bytes) -> JsonObject:
    source = {"type": "base64", "media_type": "image/png", "data": base64.b64encode(image).decode()}
    return {"type": "image", "source": source}
