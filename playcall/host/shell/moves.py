"""Carrying out a decision, and saying what came of it without a model."""

from typing import Literal

import attrs

from playcall.host.errors import Refused
from playcall.host.report import OVER, RESUMABLE, Report
from playcall.host.running.run import Run
from playcall.host.running.tree import Frame
from playcall.host.shell.decision import Decision
from playcall.ports.errors import PlaycallError, StoreError


@attrs.frozen
class Settlement:
    """What came of a turn's action. After ``rejected``, nothing has changed."""

    status: Literal["ok", "rejected", "failed"]
    facts: tuple[str, ...]
    reason: str | None = None
    leaf_state_summary: str | None = None

    def __str__(self) -> str:
        """A reply that needs no Captain."""
        lead = "Nothing was done" if self.status == "rejected" else "That did not work"
        return " ".join([*([f"{lead}: {self.reason}."] if self.reason else []), *self.facts])


def live_root(run: Run) -> Frame | None:
    return None if run.standing().status in OVER else run.root


async def settle(run: Run, decision: Decision) -> Settlement:
    facts: list[str] = []
    try:
        await _carry_out(run, decision, facts)
    except Refused as refusal:
        return Settlement("rejected", (), str(refusal))
    except StoreError:
        raise
    except PlaycallError as error:
        return Settlement("failed", (*facts, *_where_now(run)), str(error))
    report = run.standing()
    return Settlement(
        "failed" if report.status in RESUMABLE else "ok",
        (*facts, *_where_now(run)),
        leaf_state_summary=report.stack[-1].description if live_root(run) else None,
    )


async def _carry_out(run: Run, decision: Decision, facts: list[str]) -> None:
    root = live_root(run)
    if decision.action in ("start", "switch"):
        await _begin(run, root, decision, facts)
    elif run.standing().status in (*OVER, "idle"):
        raise Refused("no playbook is running")
    elif decision.action == "stop":
        await run.disengage()
    elif root is None or decision.action in ("resume", "retry"):
        run.check_resumable(retry=decision.action == "retry", how="type /retry")
        await run.go_on()
    elif decision.action == "dismiss":
        await _dismiss(run, root, facts)
    elif decision.action == "deliver":
        await _deliver(run, decision.text or "", facts)
    else:
        await _apply(run, root, decision.action_id or "")


async def _begin(run: Run, root: Frame | None, decision: Decision, facts: list[str]) -> None:
    target = decision.playbook_id or ""
    if target not in run.plan.entries:
        raise Refused(f"/{target} cannot run: {run.plan.unavailable[target]}")
    if decision.action == "start" and root is not None:
        raise Refused(f"/{root.entry.command} is still running")
    if decision.action == "switch":
        if root is None:
            raise Refused("no playbook is running to switch from")
        if any(frame.identity.playbook_id == target for frame in root.stack()):
            raise Refused(f"/{run.plan.entries[target].command} is already running")
        await run.disengage()
        facts.append(f"/{root.entry.command} was stopped; what it had done is not undone.")
    await run.engage(target, decision.input or "")


async def _dismiss(run: Run, root: Frame, facts: list[str]) -> None:
    if (floor := root.floor()) is root:
        await run.disengage()
    else:
        await run.act(Frame.dismiss)
        facts.append(f"/{floor.entry.command} was stopped, and its caller went on.")


async def _deliver(run: Run, text: str, facts: list[str]) -> None:
    if run.standing().status == "interrupted":
        raise Refused("a crash interrupted the playbook, so type /resume or /stop first")

    async def tell(frame: Frame) -> None:
        if (await frame.tell(text)).outcome == "no-action":
            facts.append(f"/{frame.entry.command} found nothing to act on in those words.")

    await run.act(tell)


async def _apply(run: Run, root: Frame, action_id: str) -> None:
    if all(action.id != action_id for action in root.floor().view.actions):
        raise Refused(f"the playbook does not offer {action_id!r} now")
    if action_id.startswith("resume:"):
        # Only the Boss, in so many words, can have effects repeated.
        run.check_resumable(retry=False, how="type /retry")
    await run.act(lambda frame: frame.apply(action_id))


def _where_now(run: Run) -> list[str]:
    report = run.standing()
    if run.root is None:
        return ["No playbook is running."]
    command = f"/{run.root.entry.command}"
    if report.status == "stopped":
        return [f"{command} was stopped; what it had done is not undone."]
    if report.status in OVER:
        verb = "finished" if report.status == "succeeded" else "ended in failure"
        return [f"{command} {verb}.", *filter(None, [run.root.result.state_description])]
    command = f"/{run.root.stack()[-1].entry.command}"
    if report.status == "waiting":
        return [f"{command} asks: {pending.question}" for pending in report.pending_questions]
    return [
        f"{command} stopped short{_cause(report)}.",
        "Type /resume to go on, or /stop to give up.",
    ]


def _cause(report: Report) -> str:
    return f": {report.error.message}" if report.error else ""
