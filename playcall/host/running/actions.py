"""The stored record of what agents did in their calls: commands, edits, tools and approvals."""

import functools
import os
import re
from collections import defaultdict
from pathlib import Path
from typing import Literal

import attrs

from playcall._wording import shorten
from playcall.agents.contract import Item
from playcall.agents.secrets.redaction import Redaction, secrets_in
from playcall.agents.spec import AgentSpec
from playcall.host.observer import AgentCall
from playcall.host.records import Records

KEPT_AT_EACH_END = 100
"""Of a call with more than twice as many actions, the first and the last so many are kept."""
SUBJECT_LENGTH = 1000
DETAIL_LENGTH = 500

_MOST_TO_REDACT = 16_000


@attrs.frozen(kw_only=True)
class Action:
    """One thing that an agent did or asked for. Its texts are redacted, and then shortened."""

    number: int
    """Counts from 1 in its call. A gap stands for actions that were not kept."""
    kind: Literal["command", "file_change", "tool_call", "approval", "notice"]
    subject: str
    status: str | None = None
    """As the agent put it, or ``accept`` or ``decline``, or ``unfinished`` if no end was seen."""
    exit_code: int | None = None
    detail: str | None = None
    """The end of a command's output, a tool's arguments, or the reason for a decision."""

    @property
    def trouble(self) -> str:
        """How it went wrong, in a word or two, if it did."""
        if self.exit_code:
            return f"exit {self.exit_code}"
        return self.status if self.status in ("failed", "declined", "unfinished") else ""


class ActionLog:
    """Stages one call's actions in the session's records."""

    def __init__(self, records: Records, call: AgentCall, cwd: Path) -> None:
        self._records = records
        self._folder = f"action/{call.number:09}"
        self._agent = call.agent
        self._cwd = cwd
        self._count = 0
        self._unfinished: dict[str, int] = {}

    def note(self, item: Item) -> bool:
        """Stage the item if it is an action, and say whether it was."""
        if self._records.store is None:
            return False
        if item.kind == "message" or item.kind == "reasoning" or item.kind == "plan":
            return False
        if (number := self._unfinished.pop(item.id, None)) is None:
            number = self._count = self._count + 1
            if (dropped := number - KEPT_AT_EACH_END) > KEPT_AT_EACH_END:
                self._records.delete(f"{self._folder}/{dropped:09}")
        if started := item.lifecycle == "started":
            self._unfinished[item.id] = number
        if KEPT_AT_EACH_END < number <= self._count - KEPT_AT_EACH_END:
            return False
        subject, detail = _texts(item, self._cwd)
        action = Action(
            number=number,
            kind=item.kind,
            subject=self._start_of(subject, SUBJECT_LENGTH),
            status="unfinished" if started else item.status,
            exit_code=item.command.exit_code if item.command else None,
            detail=(self._end_of if item.command else self._start_of)(detail, DETAIL_LENGTH)
            or None,
        )
        self._records.put(f"{self._folder}/{number:09}", action)
        return True

    def _start_of(self, text: str, length: int) -> str:
        redacted = self._redaction.redact_secrets(_whole_words(text))
        return shorten(redacted + "…" * (len(text) > _MOST_TO_REDACT), length)

    def _end_of(self, text: str, length: int) -> str:
        text = self._redaction.redact_secrets(_whole_words(text[::-1])[::-1])
        text = "\n".join(line.rstrip() for line in text.rstrip().split("\n"))
        return text if len(text) <= length else f"…{text[1 - length :]}"

    @functools.cached_property
    def _redaction(self) -> Redaction:
        return redaction_for(self._agent)


def redaction_for(agent: AgentSpec) -> Redaction:
    """Knows the keys in this process's environment and in the agent's block."""
    servers = agent.mcp_servers.values()
    sources = os.environ, agent.env, *(it.env for it in servers), *(it.headers for it in servers)
    return Redaction(secret for source in sources for secret in secrets_in(source))


def stored_actions(records: Records) -> dict[int, list[Action]]:
    """Each call's actions in order, by the call's number."""
    found = defaultdict(list)
    for key, action in sorted(records.under("action", Action)):
        found[int(key.partition("/")[0])].append(action)
    return dict(found)


def _texts(item: Item, cwd: Path) -> tuple[str, str]:
    if item.command:
        return item.command.text or item.title, item.command.output_tail or ""
    if item.kind == "approval":
        return item.title, item.text or ""
    subject, detail = (item.title, item.text) if item.kind == "tool_call" else (item.text, None)
    return re.sub(rf"(?<!\S){re.escape(str(cwd))}/", "", subject or item.title), detail or ""


def _whole_words(text: str) -> str:
    """Redaction takes time. What it is spared ends at a space, so that no secret is cut in two."""
    if len(text) <= _MOST_TO_REDACT:
        return text
    return "".join(text[:_MOST_TO_REDACT].rsplit(maxsplit=1)[:-1])
