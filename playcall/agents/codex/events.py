"""Codex's items, token counts and errors, in our terms."""

import json
import shlex
from pathlib import PurePath
from typing import Literal

import attrs

from playcall.agents.base import title
from playcall.agents.contract import Command, Item, Tool, Usage
from playcall.agents.loose_json import get, number, objects, tail, text
from playcall.agents.retries import implied_status, seconds_until
from playcall.ports.wire import Json, JsonObject

_STATUS_OF = {
    "unauthorized": 401,
    "contextWindowExceeded": 413,
    "internalServerError": 500,
    "serverOverloaded": 503,
    "flexUnavailable": 503,
    "policyCapacityUnavailable": 503,
    "badRequest": 400,
    "rateLimitExceeded": 429,
    "usageLimitExceeded": 429,
    "apiKeySpendLimitExceeded": 429,
    "projectSpendLimitExceeded": 429,
    "organizationSpendLimitExceeded": 429,
}


def item(raw: JsonObject, *, done: bool) -> Item | None:
    name = text(raw, "id")
    lifecycle: Literal["started", "completed"] = "completed" if done else "started"
    status = get(str, raw, "status") if done else None
    match raw.get("type"):
        case "agentMessage" if done:
            return Item(name, "message", lifecycle, "Message", text=text(raw, "text"))
        case "plan" if done:
            return Item(name, "plan", lifecycle, "Plan", text=text(raw, "text"))
        case "reasoning" if done:
            parts = get(list, raw, "summary") or get(list, raw, "content") or ()
            return Item(name, "reasoning", lifecycle, "Reasoning", text="\n".join(map(str, parts)))
        case "commandExecution":
            line, output = inner_command(text(raw, "command")), get(str, raw, "aggregatedOutput")
            end = get(int, raw, "exitCode"), output and tail(output)
            command = Command(line, get(str, raw, "cwd"), *end)
            return Item(name, "command", lifecycle, title(line), status, command=command)
        case "fileChange":
            heading = title(" ".join(["Edit", *changed(raw)]))
            return Item(name, "file_change", lifecycle, heading, status, "\n".join(changed(raw)))
        case "mcpToolCall" | "dynamicToolCall" | "collabAgentToolCall" | "webSearch" | "imageView":
            called = text(raw, "tool") or text(raw, "type")
            details = text(raw, "query") or json.dumps(raw.get("arguments", {}), ensure_ascii=False)
            tool = Tool(get(str, raw, "server"), called)
            return Item(name, "tool_call", lifecycle, title(called), status, details, tool)
    return None


def changed(raw: Json) -> list[str]:
    """Every path that a file change touches, the targets of its moves too."""
    changes = objects(raw, "changes")
    paths = (path for it in changes for path in (text(it, "path"), text(it, "kind", "move_path")))
    return list(filter(None, paths))


def plan(update: JsonObject) -> str:
    return "\n".join(f"{text(it, 'status')}: {text(it, 'step')}" for it in objects(update, "plan"))


def inner_command(line: str) -> str:
    """The command line inside Codex's ``bash -lc '...'``."""
    try:
        words = shlex.split(line)
    except ValueError:
        return line
    match words:
        case [shell, "-c" | "-lc", inner] if PurePath(shell).name in ("sh", "bash", "zsh"):
            return inner
    return line


def usage(counts: Json) -> Usage:
    keys = "inputTokens", "outputTokens", "cachedInputTokens", "cacheWriteInputTokens"
    fresh, output, cached, written = (get(int, counts, key) for key in keys)
    return Usage(fresh, output, cached, written)


def http_status(error: Json) -> int | None:
    """The HTTP status that an error states or stands for, if any."""
    match get(str, error, "codexErrorInfo") or get(dict, error, "codexErrorInfo"):
        case str(name) if name in _STATUS_OF:
            return _STATUS_OF[name]
        case dict(kinds):
            return next((get(int, facts, "httpStatusCode") for facts in kinds.values()), None)
    return None


def final_status(error: Json) -> int | None:
    """The status of an error that ends a turn. One from inside a stream has only its words."""
    message = text(error, "message")
    broken = 502 if message.startswith("stream disconnected") else None
    return http_status(error) or implied_status(message) or broken


@attrs.define
class Answer:
    """Puts an answer together. Codex may give it in parts, with commentary and tools between."""

    _parts: list[str] = attrs.Factory(list)
    _unmarked: list[str] = attrs.Factory(list)
    """Messages with no phase, which not every provider sets."""
    _last: str = ""

    def add(self, message: JsonObject) -> None:
        self._last = text(message, "text")
        match message.get("phase"):
            case "partial_answer" | "final_answer":
                self._parts += [*self._unmarked, self._last]
                self._unmarked.clear()
            case None:
                self._unmarked.append(self._last)

    def interrupted(self) -> None:
        """What came unmarked before a tool call or a retry was not the answer."""
        self._unmarked.clear()

    def __str__(self) -> str:
        return "\n\n".join(self._parts + self._unmarked) or self._last


@attrs.define
class RateLimits:
    """An account's usage windows. An update holds only those that it has news of."""

    _windows: dict[tuple[str, str], JsonObject] = attrs.Factory(dict)

    def update(self, limits: Json) -> None:
        for name in ("primary", "secondary"):
            news = (get(dict, limits, name) or {}).items()
            window = self._windows.setdefault((text(limits, "limitId") or "codex", name), {})
            window |= {key: value for key, value in news if value is not None}

    def seconds_to_reset(self) -> float | None:
        spent = (it for it in self._windows.values() if (number(it, "usedPercent") or 0) >= 100)
        latest = max((number(it, "resetsAt") or 0 for it in spent), default=0)
        return seconds_until(latest) or None
