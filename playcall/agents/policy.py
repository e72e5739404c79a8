"""Answers an agent's permission questions at once, with nobody there to ask."""

import fnmatch
import os
import re
from pathlib import Path
from typing import Literal

import attrs

from playcall.agents.contract import ApprovalRequest, Decision

_COMPOUND = re.compile(r"[;&|<>`\n\r]|\$\(")


@attrs.frozen
class ApprovalPolicy:
    """Declines everything that no pattern allows. ``deny-all`` also ends the participant.

    A pattern is ``tool`` or ``tool:subject``, as in ``read:*``, ``bash:git diff *`` or
    ``mcp__browser__*``. ``*`` is any run of characters, and the rest must match exactly.
    """

    mode: Literal["auto-decline", "pre-grant-allowlist", "deny-all"] = "auto-decline"
    allow: tuple[str, ...] = ()

    def __attrs_post_init__(self) -> None:
        if self.allow and self.mode != "pre-grant-allowlist":
            raise ValueError("`allow` needs `mode: pre-grant-allowlist`")

    def on_request(self, request: ApprovalRequest, cwd: Path) -> Decision:
        if self.mode != "pre-grant-allowlist":
            return Decision("decline", f"the approval policy is {self.mode}")
        subject = request.subject
        if request.tool in ("read", "write"):
            root = os.path.realpath(cwd)
            path = Path(os.path.realpath(Path(root, subject)))
            if subject.startswith("~") or not path.is_relative_to(root):
                return Decision("decline", "the path is outside the working directory")
            subject = str(path.relative_to(root))
        # "git *" must not let "git status; rm -r ." through.
        exact_only = request.tool == "bash" and _COMPOUND.search(subject)
        for pattern in self.allow:
            tool, colon, wanted = pattern.partition(":")
            if exact_only and "*" in pattern:
                continue
            if _matches(tool, request.tool) and (not colon or _matches(wanted, subject)):
                return Decision("accept", f"allowed by {pattern}")
        if exact_only:
            return Decision("decline", "a compound command needs a pattern without *")
        return Decision("decline", "no pattern of the approval policy allows it")


def _matches(pattern: str, text: str) -> bool:
    return fnmatch.fnmatchcase(text, re.sub(r"[?\[]", r"[\g<0>]", pattern))
