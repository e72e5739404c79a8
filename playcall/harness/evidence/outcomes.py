"""How a participant can end, and what each ending counts as."""

import contextlib
import errno
from collections.abc import Iterable, Iterator, Mapping
from typing import Literal, NamedTuple, TypeAlias

from playcall.ports.errors import PlaycallError, first_leaf
from playcall.supervision.signals import ungrouped_signals

CompletionReason: TypeAlias = Literal[
    "goal_satisfied",
    "turn_completed",
    "gave_up",
    "budget_reached",
    "timed_out",
    "blocked_approval",
    "step_failed",
    "actor_error",
    "harness_error",
]
Status: TypeAlias = Literal["passed", "abandoned", "incomplete", "timed_out", "blocked", "failed"]
Verdict: TypeAlias = Literal[
    "pass", "fail", "timed_out", "blocked", "excluded", "contract_proof_only"
]
StopCause: TypeAlias = Literal[
    "time_limit",
    "spend_limit",
    "study_spend_limit",
    "adapter_limit",
    "provider_output_limit",
    "provider_token_limit",
    "provider_refused_prompt",
    "harness_aborted",
    "usage_unreported",
    "provider_incomplete",
    "provider_status",
]
Exclusion: TypeAlias = Literal[
    "stopped",
    "setup",
    "launch",
    "login",
    "outage",
    "usage_limit",
    "unpriced",
    "browser",
    "disk_full",
    "resources",
    "check",
    "scorer",
    "patch",
    "harness",
]
"""Why a participant says nothing about its actor. It is then in no rate, and is run again."""

STATUS: Mapping[CompletionReason, Status] = {
    "goal_satisfied": "passed",
    "turn_completed": "passed",
    "gave_up": "abandoned",
    "budget_reached": "incomplete",
    "timed_out": "timed_out",
    "blocked_approval": "blocked",
    "step_failed": "failed",
    "actor_error": "failed",
    "harness_error": "failed",
}
VERDICT: Mapping[Status, Verdict] = {
    "passed": "pass",
    "abandoned": "fail",
    "incomplete": "fail",
    "timed_out": "timed_out",
    "blocked": "blocked",
    "failed": "fail",
}
STOP_CAUSES: Mapping[CompletionReason, tuple[StopCause, ...]] = {
    "budget_reached": (
        "time_limit",
        "spend_limit",
        "study_spend_limit",
        "adapter_limit",
        "provider_output_limit",
        "provider_token_limit",
    ),
    "timed_out": ("time_limit",),
    "actor_error": ("provider_refused_prompt",),
    "harness_error": (
        "harness_aborted",
        "usage_unreported",
        "provider_incomplete",
        "provider_status",
    ),
}
EXCLUSIONS: Mapping[Exclusion, str] = {
    "stopped": "the run was stopped",
    "setup": "the set-up failed",
    "launch": "the agent did not start",
    "login": "the login was refused",
    "outage": "the provider was down",
    "usage_limit": "a usage limit was hit",
    "unpriced": "a spend cap could not be held",
    "browser": "the browser failed",
    "disk_full": "the disk was full",
    "resources": "the machine ran out of files, processes or memory",
    "check": "the check could not run",
    "scorer": "the scorer broke",
    "patch": "the patch does not hold the work",
    "harness": "the harness failed",
}
_BY_STOP_CAUSE: Mapping[StopCause | None, Exclusion] = {
    "harness_aborted": "stopped",
    "study_spend_limit": "stopped",
    "usage_unreported": "unpriced",
    "provider_incomplete": "outage",
    "provider_status": "outage",
}
_BY_ERRNO: Mapping[int | None, Exclusion] = {
    errno.ENOSPC: "disk_full",
    errno.EDQUOT: "disk_full",
    errno.EMFILE: "resources",
    errno.ENFILE: "resources",
    errno.ENOMEM: "resources",
    errno.EAGAIN: "resources",
}


class Ending(NamedTuple):
    """How a participant's work ended, and why."""

    completion_reason: CompletionReason
    reason: str
    stop_cause: StopCause | None = None
    exclusion: Exclusion | None = None
    """For a ``harness_error``: what failed, if the stop cause does not say."""


ABORTED = Ending("harness_error", "The run was stopped.", "harness_aborted")


class HarnessError(PlaycallError):
    """The harness cannot do its job. Raised in an actor's work, it excludes the participant.

    So it is never the error for something that the actor could have caused.
    """

    def __init__(self, message: str, exclusion: Exclusion = "harness") -> None:
        super().__init__(message)
        self.exclusion = exclusion


def excluded(exclusion: Exclusion, reason: str) -> Ending:
    """The ending of a participant that says nothing about its actor."""
    return Ending("harness_error", reason, exclusion=exclusion)


def implied_exclusion(reason: CompletionReason, cause: StopCause | None) -> Exclusion | None:
    """The exclusion of an ending that names none."""
    return _BY_STOP_CAUSE.get(cause) or ("harness" if reason == "harness_error" else None)


def shortage_behind(error: BaseException | None) -> Exclusion | None:
    """What this process ran out of, if that is the cause of ``error``."""
    while error:
        if isinstance(error, OSError) and error.errno in _BY_ERRNO:
            return _BY_ERRNO[error.errno]
        error = error.__cause__
    return None


def judge_by_success_text(success_text: Iterable[str], final_message: str) -> Ending:
    """Judge a finished turn by the texts that its final message must hold."""
    for text in success_text:
        if text not in final_message:
            return Ending("step_failed", f"The final message lacks {text!r}.")
    return Ending("goal_satisfied", "The final message holds the success text.")


@contextlib.contextmanager
def plain_errors() -> Iterator[None]:
    """Raise what a user can mend as one `PlaycallError`, however deep in nurseries it arose."""
    try:
        with ungrouped_signals():
            yield
    except (OSError, ExceptionGroup) as raised:
        if isinstance(raised, ExceptionGroup) and raised.split((OSError, PlaycallError))[1]:
            raise
        if isinstance(error := first_leaf(raised), OSError):
            raise HarnessError(f"the run cannot go on: {error}") from error
        raise error from None
