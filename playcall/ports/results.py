"""What a host's ports answer. Each checks its own shape when it is built."""

import re
from typing import Any, Literal, Self, TypeAlias

import attrs

from playcall.ports.errors import PortError
from playcall.ports.values import ErrorInfo, Identity, RunResult, StateDescriptor
from playcall.ports.wire import Json, check_texts, checked_text, detach, to_json

CallStatus: TypeAlias = Literal["ok", "aborted", "error"]


def _check(result: Any, *texts: str) -> None:
    if result.status not in ("ok", "aborted", "error"):
        raise PortError(f"a result's status is ok, aborted or error, not {result.status!r}")
    check_texts(result, texts)


@attrs.frozen
class PlayerResult:
    """A player's answer. ``resume_token`` names the conversation for the next call."""

    status: CallStatus
    final_text: str | None = None
    resume_token: str | None = None
    error: str | None = None

    def __attrs_post_init__(self) -> None:
        _check(self, "final_text", "resume_token", "error")


@attrs.frozen
class CaptainResult:
    """The Captain's answer to one prompt."""

    status: CallStatus
    final_text: str | None = None
    error: str | None = None

    def __attrs_post_init__(self) -> None:
        _check(self, "final_text", "error")


def _detached_output(output: Json) -> Json:
    return detach(output, "output")


@attrs.frozen
class PlaybookResult:
    """How a nested playbook ended."""

    status: CallStatus
    playbook_id: str
    child_session_id: str
    state: StateDescriptor | None = attrs.field(
        default=None, validator=attrs.validators.instance_of((StateDescriptor, type(None)))
    )
    output: Json = attrs.field(default=None, converter=_detached_output)
    error: ErrorInfo | None = attrs.field(
        default=None, validator=attrs.validators.instance_of((ErrorInfo, type(None)))
    )

    def __attrs_post_init__(self) -> None:
        _check(self, "playbook_id", "child_session_id")
        checked_text(self.child_session_id, "child_session_id")
        detach(to_json(self.state), "state")
        if self.error:
            check_texts(self.error, ("name", "message", "stack"))

    @classmethod
    def of(cls, child: Identity, run: RunResult) -> Self:
        """Report a child's last run to its caller. Only a ``success`` final is ``ok``."""
        status: CallStatus = (
            "ok" if run.success else "aborted" if run.outcome == "aborted" else "error"
        )
        error = run.error
        if run.success is False:
            ending = run.state_description or f"{child.playbook_id} ended in failure."
            error = ErrorInfo("WorkflowError", ending)
        return cls(status, child.playbook_id, child.session_id, run.state, run.output, error)


@attrs.frozen
class Settled:
    """The nested playbook ran to its end within the call."""

    result: PlaybookResult


@attrs.frozen
class Suspended:
    """The nested playbook is parked. Its result comes through ``resume_playbook_call``."""

    child_session_id: str


@attrs.frozen
class ScriptRequest:
    """A script state's command. ``env`` is added to the host's own environment."""

    state_id: str
    command: str
    cwd: str
    env: dict[str, str]
    stdin: str | None = None
    whole_stdout: bool = False
    """Whether the result's ``stdout`` is wanted."""
    step_key: str | None = attrs.field(default=None, eq=False)
    """See `CallInfo.step_key`. The script gets it as ``PLAYCALL_STEP_KEY``."""


@attrs.frozen
class ScriptResult:
    """A script's exit status, and the tail of its stdout and stderr together."""

    exit_status: int
    output: str = ""
    stdout: str | None = None
    """All of stdout, apart from stderr, if that was asked for. ``output`` stands in for it."""

    def __attrs_post_init__(self) -> None:
        if type(self.exit_status) is not int:
            raise PortError(f"a script's exit status is a whole number, not {self.exit_status!r}")


# This line stands for the start of an output that was too long to keep. It is part of the text, so
# it goes wherever the text does: into prompts, traces and snapshots.
_CUT_NOTICE = re.compile(r"\[cut: the first [0-9,]+ bytes are missing\]\n", re.IGNORECASE)


def with_cut_notice(tail: str, missing: int) -> str:
    return f"[cut: the first {missing:,} bytes are missing]\n{tail}"


def is_cut(text: str) -> bool:
    return _CUT_NOTICE.match(text) is not None
