"""A recorded run as a regression test."""

import os
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import msgspec

from playcall.files import Fault, ValidationError, read_lines
from playcall.files.text import StrPath
from playcall.machine.playbook import Playbook
from playcall.ports.errors import PortError
from playcall.ports.wire import JsonObject
from playcall.testing.divergence import Divergence
from playcall.testing.session_replay import SessionReplay

if TYPE_CHECKING:
    from playcall.host import Config

_MAX_LINE = 2**28
_REWRITE = "`playcall show SESSION --trace FILE` writes a whole one"
Trace: TypeAlias = StrPath | Iterable[JsonObject]
# What replaying an event raises when its payload is not as a session writes it.
_MALFORMED = (LookupError, TypeError, AttributeError, msgspec.ValidationError, PortError)


def replay(playbook: StrPath | Playbook, trace: Trace, *, config: "Config | None" = None) -> int:
    """Run a playbook against a recorded trace, and return the number of steps that match.

    This calls no agent, runs no script, never waits and needs no event loop.

    Args:
        playbook: A path, an id or a playbook. Those that it calls are found as for a run.
        trace: The file that ``playcall run --trace`` wrote, or the events themselves.
        config: Says where playbooks are found by id. Its agents and options are not used.

    Raises:
        Divergence: An ``AssertionError`` for the first step that differs, with a diff.
        ValidationError: A file has faults, or the trace holds no run of this playbook, or ends
            in the middle of a step.
    """
    __tracebackhide__ = True
    from playcall.host.planning.prepare import survey

    plan = survey(playbook, config)
    playbooks = {name: entry.playbook for name, entry in plan.entries.items()}
    sessions = _Sessions(plan.playbook.id, playbooks)
    for line, event in _read_trace(trace):
        if event["type"] == "session.started" and event["payload"].get("stateId") not in (
            None,
            "ready",
        ):
            message = "begins in mid-playbook, as the trace of a fork does"
            raise _damaged(trace, line, message, "replay a run from its start")
        try:
            sessions.take(event)
        except Divergence as divergence:
            divergence.playbook_id = divergence.playbook_id or event["playbookId"]
            divergence.step, divergence.line = sessions.steps + 1, line
            raise divergence.with_traceback(None) from None
        except _MALFORMED as error:
            raise _damaged(trace, line, f"is a damaged {event['type']} event: {error!r}") from error
    if not any(it.position.at != "ready" for it in sessions.by_id.values()):
        others = ", ".join(sessions.others)
        hint = f"it is of {others}" if others else "record one with `playcall run --trace FILE`"
        raise _damaged(trace, None, f"holds no run of {plan.playbook.id}", hint)
    if unfinished := [it for it in sessions.by_id.values() if it.position.running]:
        where = f"{unfinished[-1].playbook.id}.{unfinished[-1].position.at}"
        hint = "resume or stop its session, and write it anew with `playcall show --trace FILE`"
        raise _damaged(trace, None, f"ends in the middle of {where}", hint)
    return sessions.steps


class _Sessions:
    """The replay of each run of the root playbook in a trace, and of each of their children."""

    def __init__(self, root: str, playbooks: dict[str, Playbook]) -> None:
        self.by_id: dict[str, SessionReplay] = {}
        self.others: dict[str, None] = {}
        self.steps = 0
        self._root = root
        self._playbooks = playbooks

    def take(self, event: JsonObject) -> None:
        if event["type"] == "session.started":
            self._begin(event)
        if (session := self.by_id.get(event["sessionId"])) is None:
            return
        payload = event["payload"]
        child = self.by_id.get(payload.get("childSessionId", ""))
        if child and payload.get("state", {}).get("status") == "done":
            try:
                child.check_output(payload.get("output"))
            except Divergence as divergence:
                divergence.playbook_id = child.playbook.id
                raise
        before = session.steps
        try:
            session.take(event)
        finally:  # A final state differs only after the step that led to it has matched.
            self.steps += session.steps - before

    def _begin(self, event: JsonObject) -> None:
        name, parent = event["playbookId"], self.by_id.get(event.get("parentSessionId", ""))
        if parent and name not in self._playbooks:
            divergence = Divergence(parent.position.at, "call", "the call", name, "not found")
            divergence.playbook_id = parent.playbook.id
            raise divergence
        if parent or name == self._root:
            options = event["payload"].get("options", {})
            self.by_id[event["sessionId"]] = SessionReplay(self._playbooks[name], options)
        else:
            self.others[name] = None


class _Envelope(msgspec.Struct, rename="camel"):
    """What each event must have, if a replay is to read it."""

    schema_version: Literal[3]
    session_id: str
    playbook_id: str
    sequence: int
    type: str
    payload: JsonObject
    parent_session_id: str | None = None


def _read_trace(trace: Trace) -> Iterator[tuple[int, JsonObject]]:
    """Yield each event with its line, or raise ``ValidationError`` at the first that is unsound."""
    entries = (
        read_lines(trace, max_line=_MAX_LINE) if isinstance(trace, str | os.PathLike) else trace
    )
    last: dict[str, int] = {}
    for line, entry in enumerate(entries, 1):
        if isinstance(entry, str) and entry.isspace():
            continue
        try:
            event: Any = msgspec.json.decode(entry) if isinstance(entry, str) else entry
            head = msgspec.convert(event, _Envelope)
        except (msgspec.MsgspecError, RecursionError) as error:
            raise _damaged(trace, line, f"is not an event of a trace: {error}") from None
        expected = last[head.session_id] = last.get(head.session_id, 0) + 1
        if head.sequence != expected:
            message = f"is event {head.sequence} of its session, where {expected} should be"
            raise _damaged(trace, line, message)
        yield line, event


def _damaged(trace: Trace, line: int | None, message: str, hint: str = _REWRITE) -> ValidationError:
    file = os.fspath(trace) if isinstance(trace, str | os.PathLike) else "<trace>"
    return ValidationError([Fault((), message, hint, file, line)])
