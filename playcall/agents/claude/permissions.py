"""An agent's permissions as Claude Code's settings, and the answers to its requests."""

import json
from pathlib import Path

from playcall.agents.approvals.tool_access import PROTECTED, ToolAccess
from playcall.agents.claude import events
from playcall.agents.claude.sandbox import ClaudeSandbox
from playcall.agents.contract import Decision
from playcall.agents.loose_json import get, text
from playcall.ports.wire import Json, JsonObject

_KINDS = {
    **dict.fromkeys(events.SHELL_TOOLS, "bash"),
    **dict.fromkeys(events.EDIT_TOOLS, "write"),
    **dict.fromkeys(events.READ_TOOLS, "read"),
    **dict.fromkeys(events.WEB_TOOLS, "fetch"),
}


class ToolPermissions:
    """Gives Claude Code one turn's permissions, and puts its requests to `ToolAccess`."""

    def __init__(self, access: ToolAccess, sandbox: ClaudeSandbox | None) -> None:
        self._access = access
        self.sandbox = sandbox
        self._sandbox_holds_all = False
        self._user_asks = True

    def arguments(self) -> list[str]:
        access = self._access
        if not access.progress.turn.tools:
            return ["--tools=", "--strict-mcp-config", "--permission-mode=default"]
        if access.bypassed:
            return ["--permission-mode=bypassPermissions"]
        settings: JsonObject = {"permissions": {"allow": [], "ask": self._asked()}}
        if not (access.may_run and access.may_edit):
            # A sandbox that the user has turned on would run commands in spite of an `ask` rule.
            settings["sandbox"] = {"autoAllowBashIfSandboxed": False}
        if self.sandbox:
            settings["sandbox"] = self.sandbox.settings
        elif access.may_edit and access.may_run:
            # Claude Code parses the shell itself, and holds each part of a line to these rules.
            # With a sandbox they would let a commit out, to run hooks that a command had planted.
            settings["permissions"]["allow"] = ["Bash(git add:*)", "Bash(git commit:*)"]
        return [
            f"--permission-mode={'acceptEdits' if access.may_edit else 'default'}",
            f"--settings={json.dumps(settings)}",
            "--disallowedTools=AskUserQuestion,EnterPlanMode,EnterWorktree",
            *(f"--add-dir={root}" for root in access.extra_roots if root.is_dir()),
        ]

    def _asked(self) -> list[str]:
        """An `ask` rule outranks the user's own `allow` rules, so these reach `ToolAccess`."""
        access = self._access
        ask = [f"Edit(**/{name}{below})" for name in PROTECTED for below in ("", "/**")]
        if access.repository:
            ask.append(f"Edit(/{access.repository.hooks}/**)")
        if not access.may_edit:
            ask += events.EDIT_TOOLS
        if not access.may_run:
            ask += events.SHELL_TOOLS
        if not access.may_search:
            ask += events.WEB_TOOLS
        if access.progress.turn.ask_always:
            ask.append("mcp__*")
        return ask

    @property
    def hooks(self) -> JsonObject:
        """A hook sees every use of a tool, whatever Claude Code would allow unasked."""
        needed = self.sandbox or self._access.permissions.deny
        return {"PreToolUse": [{"hookCallbackIds": ["before_tool"]}]} if needed else {}

    def take_settings(self, effective: Json) -> None:
        """The user's own settings add to ours, and may exempt commands from the sandbox."""
        self._sandbox_holds_all = (
            get(bool, effective, "sandbox", "enabled") is True
            and not get(list, effective, "sandbox", "excludedCommands")
            and not get(bool, effective, "sandbox", "filesystem", "disabled")
        )
        rules = get(list, effective, "permissions", "ask") or ()
        self._user_asks = any(str(rule).startswith("Bash") for rule in rules)

    async def before_tool(self, use: Json) -> JsonObject:
        tool, given = text(use, "tool_name"), get(dict, use, "tool_input") or {}
        if denial := await self._access.denial(_KINDS.get(tool, tool), events.subject(tool, given)):
            return _hook_output("deny", f"Declined: {denial.reason}")
        if self.sandbox and tool in events.SHELL_TOOLS:
            self.sandbox.before_command(Path(text(use, "cwd")))
            limited = not (self._access.may_edit and self._access.may_search)
            if limited and given.get("dangerouslyDisableSandbox"):
                return _hook_output("ask", "It would leave the sandbox.")
        return {}

    async def answer(self, request: JsonObject) -> JsonObject:
        given = get(dict, request, "input") or {}
        decision = await self._decide(request, given)
        if decision.decision == "accept":
            return {"behavior": "allow", "updatedInput": given}
        return {"behavior": "deny", "message": f"Declined: {decision.reason}"}

    async def _decide(self, request: JsonObject, given: JsonObject) -> Decision:
        access, tool = self._access, text(request, "tool_name")
        subject = events.subject(tool, given)
        match _KINDS.get(tool):
            case "bash" if self._stays_in_sandbox(request):
                return Decision("accept", "it runs in the sandbox")
            case "bash":
                return await access.command(subject, leaves_sandbox=self.sandbox is not None)
            case "write":
                return await access.write([subject])
            case "read":
                return await access.read(subject)
            case "fetch":
                return await access.fetch(subject)
        if tool == "SandboxNetworkAccess":
            return await access.fetch(text(given, "host"))
        return await access.other(tool)

    def _stays_in_sandbox(self, request: JsonObject) -> bool:
        """Claude Code asks about a line with a variable or a loop, which it would still confine."""
        # For a line of several commands it does not say whether a rule of the user's matched.
        reasons = ("other",) if self._user_asks else ("other", "subcommandResults")
        return (
            self._sandbox_holds_all
            and request.get("tool_name") == "Bash"
            and not request.get("input", {}).get("dangerouslyDisableSandbox")
            and request.get("decision_reason_type") in reasons
            and not request.get("matched_ask_rule")
        )


def _hook_output(decision: str, reason: str) -> JsonObject:
    output = {"permissionDecision": decision, "permissionDecisionReason": reason}
    return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **output}}
