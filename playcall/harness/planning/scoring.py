"""Scorers: a user's own judgement of each participant. It can only make a verdict worse."""

import importlib.util
import inspect
import sys
from pathlib import Path
from typing import Any

import attrs
import msgspec
import trio

from playcall.agents.secrets.redaction import digest
from playcall.harness.evidence.outcomes import shortage_behind
from playcall.harness.evidence.rows import Feedback
from playcall.harness.evidence.trace import Score, Trace
from playcall.harness.lab.cases import Case
from playcall.ports.errors import PlaycallError


@attrs.frozen
class ScoringContext:
    """What a scorer is shown. Changing it changes nothing that is stored."""

    case: Case
    trace: Trace
    transcript: str
    workspace: Path
    diff: str = ""
    """The actor's changes, redacted."""


def load_scorer(path: Path) -> object:
    """Import a Python file that defines ``score(ctx)``, ``derive_feedback(ctx)`` or both."""
    name = f"playcall_scorer_{digest(str(path), 8)}"
    spec = importlib.util.spec_from_file_location(name, path)
    if not (spec and spec.loader and path.is_file()):
        raise PlaycallError(f"there is no Python file {path}")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except (Exception, SystemExit) as error:
        raise PlaycallError(f"{path.name} cannot be imported: {error!r}") from error
    return checked_scorer(module)


def checked_scorer(scorer: object) -> object:
    if not (hasattr(scorer, "score") or hasattr(scorer, "derive_feedback")):
        raise PlaycallError("a scorer needs a function `score` or `derive_feedback`")
    return scorer


def may_be_the_works_fault(error: BaseException) -> bool:
    """Whether a scorer could have raised this for what it read, and not for a fault of its own."""
    own = NameError, ImportError, ConnectionError, TimeoutError, MemoryError, SystemExit
    is_own = isinstance(error, (*own, PlaycallError, msgspec.ValidationError))
    return not (is_own or shortage_behind(error))


async def findings(scorer: object, context: ScoringContext) -> tuple[Score | None, list[Feedback]]:
    """Return a scorer's findings, not yet redacted. Whatever it raises is raised."""
    score = None
    if hasattr(scorer, "score"):
        score = msgspec.convert(await _call(scorer.score, context), Score)
    feedback = []
    if hasattr(scorer, "derive_feedback"):
        found = await _call(scorer.derive_feedback, context)
        feedback = msgspec.convert(found or [], list[Feedback])
    return score, feedback


async def _call(function: Any, context: ScoringContext) -> Any:
    if inspect.iscoroutinefunction(function):
        found = await function(context)
    else:  # On the loop, a slow scorer would use up the time of the other participants.
        alone = trio.CapacityLimiter(1)  # One that hangs must not use up Trio's threads either.
        found = await trio.to_thread.run_sync(
            function, context, abandon_on_cancel=True, limiter=alone
        )
    return msgspec.to_builtins(found)
