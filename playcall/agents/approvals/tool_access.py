"""The one place where an agent's request to use a tool is decided."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import attrs

from playcall.agents import patterns
from playcall.agents.approvals.git_commands import (
    READ_ONLY_VERBS,
    Repository,
    find_repository,
    is_plain_git,
)
from playcall.agents.base import Progress, title
from playcall.agents.contract import ApprovalRequest, Decision, Item
from playcall.agents.secrets.redaction import Redaction, secrets_in
from playcall.agents.spec import AgentSpec, Grant, Permissions

AGENT_SETTINGS = (
    *(".claude", ".mcp.json", ".codex", ".gemini"),
    *(".opencode", "opencode.json", "opencode.jsonc"),
)
# Whoever can write one of these chooses what Git or an agent runs next. With a file named HEAD,
# a plain folder passes for a repository, and its `config` counts.
PROTECTED = (
    *(".git", ".gitconfig", "HEAD", ".husky", ".pre-commit-config.yaml", "lefthook.yml"),
    *(".env", *AGENT_SETTINGS),
)
_PROTECTED = frozenset(name.casefold() for name in PROTECTED)
_LONGEST_ADVICE = 320
_READ_ONLY = Decision("decline", "this step may change nothing (`changes: none`)")
_NOTHING = Permissions(file_write="deny", shell_execute="deny", network_access="deny")


@attrs.define
class ToolAccess:
    """What one turn may do. Each request is settled by ``permissions``, or else by the approver."""

    progress: Progress
    permissions: Permissions
    cwd: Path
    repository: Repository | None
    written: set[Path] = attrs.Factory(set)
    """The files whose editing was accepted."""
    left_sandbox: bool = False
    """Whether a command was accepted that may have left the sandbox."""
    _decided: int = 0

    @classmethod
    async def open(cls, spec: AgentSpec, progress: Progress) -> Self:
        turn, given = progress.turn, spec.permissions
        if not turn.tools:
            return cls(progress, _NOTHING, turn.cwd.resolve(), None)
        if turn.read_only and given.mode != "bypass":
            given = attrs.evolve(given, file_write="deny")
        if turn.ask_always:
            given = attrs.evolve(
                given,
                file_write=given.file_write or "ask",
                shell_execute=given.shell_execute or "ask",
                network_access=given.network_access or "ask",
            )
        return cls(progress, given, turn.cwd.resolve(), await find_repository(spec, turn.cwd))

    @property
    def bypassed(self) -> bool:
        return self.permissions.mode == "bypass"

    @property
    def read_only(self) -> bool:
        return self.progress.turn.read_only and not self.bypassed

    @property
    def may_edit(self) -> bool:
        return self.permissions.file_write in (None, "allow")

    @property
    def may_run(self) -> bool:
        """Whether the commands that the agent or its sandbox holds to be safe run unasked."""
        return self.permissions.shell_execute in (None, "allow")

    @property
    def may_search(self) -> bool:
        """Whether the agent's own web tools are left as the agent has them."""
        return self.permissions.network_access in (None, "allow")

    @property
    def extra_roots(self) -> list[Path]:
        return [self._resolve(os.path.expanduser(p)) for p in self.permissions.writable_paths]  # noqa: PTH111

    @property
    def confines_commands(self) -> bool:
        """Whether commands run unasked, but only within the limits of the agent's sandbox."""
        given = self.permissions
        limited = not (self.may_edit and self.may_search)
        return self.may_run and not self.bypassed and (given.shell_execute is None or limited)

    def has_denials_for(self, tool: str) -> bool:
        """Whether a ``deny`` pattern needs to see each use of a tool, or of any ``mcp`` tool."""
        return patterns.concerns(self.permissions.deny, tool)

    async def denial(self, tool: str, subject: str) -> Decision | None:
        """Decline what a ``deny`` pattern matches. All else is left undecided."""
        if not (pattern := patterns.denying(self.permissions.deny, tool, subject, self.cwd)):
            return None
        shown = self._show(self._resolve(subject)) if tool in ("read", "write") else subject
        return await self._record(tool, shown, Decision("decline", f"denied by {pattern}"))

    async def command(self, line: str, *, leaves_sandbox: bool = False) -> Decision:
        if denial := await self.denial("bash", line):
            return denial
        grant, allow = self.permissions.shell_execute, self.permissions.allow
        if leaves_sandbox and self.read_only:
            if not self.progress.turn.approve:
                return await self._record("bash", line, _READ_ONLY)
            allow = ()
        if leaves_sandbox and grant == "allow":
            if self.confines_commands and not self.progress.turn.ask_always:
                grant = "ask"
        elif grant is None and self.may_edit and not leaves_sandbox and is_plain_git(line):
            return await self._record("bash", line, Decision("accept", "a player may commit"))
        elif self.read_only and is_plain_git(line):
            if not is_plain_git(line, READ_ONLY_VERBS):
                return await self._record("bash", line, _READ_ONLY)
            if grant is None and not leaves_sandbox:
                return await self._record("bash", line, Decision("accept", "a player may look"))
        decision = await self._decide("bash", line, grant, allow)
        self.left_sandbox |= leaves_sandbox and decision.decision == "accept"
        return decision

    async def write(self, names: Sequence[str]) -> Decision:
        """Decide on a change file by file; one refusal refuses it all."""
        if self.read_only:
            paths = (self._show(self._resolve(name)) for name in names)
            return await self._record("write", ", ".join(paths), _READ_ONLY)
        decision = None
        for name in names:
            path, grant = self._resolve(name), self.permissions.file_write or "allow"
            if grant == "allow" and not self._is_writable(path):
                grant = "ask"
            allow: Sequence[str] = self.permissions.allow
            if self._is_protected(path, self.cwd):
                allow = patterns.literal(allow)
            decision = await self.denial("write", name)
            decision = decision or await self._decide("write", self._show(path), grant, allow)
            if decision.decision == "decline":
                break
            self.written.add(path)
        return decision or await self._decide("write", "", None, ())

    async def read(self, name: str) -> Decision:
        path = self._resolve(name)
        top = self.repository.top if self.repository else self.cwd
        inside = any(map(path.is_relative_to, (self.cwd, top, *self.extra_roots)))
        grant: Grant = "allow" if inside and not self.progress.turn.ask_always else "ask"
        denial = await self.denial("read", name)
        return denial or await self._decide("read", self._show(path), grant, self.permissions.allow)

    async def fetch(self, address: str) -> Decision:
        grant, allow = self.permissions.network_access, self.permissions.allow
        denial = await self.denial("fetch", address)
        return denial or await self._decide("fetch", address, grant, allow)

    async def other(self, tool: str, subject: str = "") -> Decision:
        denial = await self.denial(tool, subject)
        return denial or await self._decide(tool, subject, None, self.permissions.allow)

    async def _decide(
        self, tool: str, subject: str, grant: Grant | None, allow: Sequence[str]
    ) -> Decision:
        turn = self.progress.turn
        if not turn.tools:
            decision = Decision("decline", "this call may use no tools")
        elif grant == "allow" or self.bypassed:
            decision = Decision("accept", "the agent's permissions allow it")
        elif found := patterns.allowing(allow, tool, subject, self.cwd):
            decision = Decision("accept", f"allowed by {', '.join(found)}")
        elif grant != "deny" and patterns.allowing(turn.granted, tool, subject, self.cwd):
            decision = Decision("accept", "it was allowed for this session")
        elif grant != "deny" and turn.approve:
            decision = await turn.approve(ApprovalRequest(self._next_id, tool, subject))
        else:
            why = "the agent's permissions deny it" if grant == "deny" else "nobody is there to ask"
            if lacking := patterns.narrowest(allow, tool, subject, self.cwd):
                why += f"; to allow it, {_advice(lacking)}"
            decision = Decision("decline", why)
        return await self._record(tool, subject, decision)

    async def _record(self, tool: str, subject: str, decision: Decision) -> Decision:
        name = title(f"{tool}: {subject}" if subject else tool)
        item = Item(
            self._next_id, "approval", "completed", name, decision.decision, decision.reason
        )
        self._decided += 1
        await self.progress.emit(item)
        return decision

    @property
    def _next_id(self) -> str:
        return f"approval-{self._decided + 1}"

    def _is_writable(self, path: Path) -> bool:
        return any(
            path == root or (path.is_relative_to(root) and not self._is_protected(path, root))
            for root in (self.cwd, *self.extra_roots)
        )

    def _is_protected(self, path: Path, root: Path) -> bool:
        parts = (path.relative_to(root) if path.is_relative_to(root) else path).parts
        controls = self.repository.controls if self.repository else ()
        named = not _PROTECTED.isdisjoint(part.casefold() for part in parts)
        return named or any(map(path.is_relative_to, controls))

    def _resolve(self, name: str) -> Path:
        return Path(os.path.realpath(self.cwd / name.replace("\0", "")))

    def _show(self, path: Path) -> str:
        return str(path.relative_to(self.cwd) if path.is_relative_to(self.cwd) else path)


def _advice(lacking: list[str]) -> str:
    """Give a config line only if it will still work once it has been shown and stored."""
    line = f"permissions: {{allow: {json.dumps(lacking, ensure_ascii=False)}}}"
    has_secret = Redaction(secrets_in(os.environ)).redact_secrets(line) != line
    if len(line) <= _LONGEST_ADVICE and "  " not in line and not has_secret:
        return f"give the agent `{line}`"
    return "add a pattern to the agent's `permissions.allow`, with `*` for long or secret parts"
