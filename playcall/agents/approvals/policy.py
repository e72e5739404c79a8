"""Answers an agent's permission questions at once, with nobody there to ask."""

from pathlib import Path
from typing import Literal

import attrs

from playcall.agents.contract import ApprovalRequest, Decision
from playcall.agents.patterns import allowing


@attrs.frozen
class ApprovalPolicy:
    """Declines everything that no pattern allows. ``deny-all`` also ends the participant.

    A pattern is ``tool`` or ``tool:subject``, as in ``read:*``, ``bash:git diff *`` or
    ``mcp__browser__*``. `playcall.agents.patterns` matches them.
    """

    mode: Literal["auto-decline", "pre-grant-allowlist", "deny-all"] = "auto-decline"
    allow: tuple[str, ...] = ()

    def __attrs_post_init__(self) -> None:
        if self.allow and self.mode != "pre-grant-allowlist":
            raise ValueError("`allow` needs `mode: pre-grant-allowlist`")

    def on_request(self, request: ApprovalRequest, cwd: Path) -> Decision:
        if self.mode != "pre-grant-allowlist":
            return Decision("decline", f"the approval policy is {self.mode}")
        if found := allowing(self.allow, request.tool, request.subject, cwd):
            return Decision("accept", f"allowed by {', '.join(found)}")
        return Decision("decline", "no pattern of the approval policy allows it")
