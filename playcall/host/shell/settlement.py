"""Carrying out a decision, and saying what came of it without a model."""

from typing import Literal

import attrs

from playcall.host.errors import Refused
from playcall.host.report import OVER, RESUMABLE
from playcall.host.running.controller import RunController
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


def live_root(run: RunController) -> Frame | None:
    return None if run.report_at_rest().status in OVER else run.root


async def settle(run: RunController, decision: Decision) -> Settlement:
    facts: list[str] = []
    try:
        await _carry_out(run, decision, facts)
    except Refused as refusal:
        return Settlement("rejected", (), str(refusal))
    except StoreError:
        raise
    except PlaycallError as error:
        return Settlement("failed", (*facts, *_where_now(run)), str(error))
    report = run.report_at_rest()
    return Settlement(
        "failed" if report.status in RESUMABLE else "ok",
        (*facts, *_where_now(run)),
        leaf_state_summary=report.stack[-1].description if live_root(run) else None,
    )


async def _carry_out(run: RunController, decision: Decision, facts: list[str]) -> None:
    root = live_root(run)
    if decision.action in ("start", "switch"):
        await _begin(run, decision, facts)
    elif run.report_at_rest().status in (*OVER, "idle"):
        raise Refused("no playbook is running")
    elif decision.action == "stop":
        await run.stop()
    elif root is None or decision.action in ("resume", "retry"):
        run.check_resumable(retry=decision.action == "retry", how="type /retry")
        await run.go_on()
    elif decision.action == "dismiss":
        await _dismiss(run, root, facts)
    elif decision.action == "deliver":
        await _deliver(run, decision.text or "", facts)
    else:
        await _apply(run, root, decision.action_id or "")


async def _begin(run: RunController, decision: Decision, facts: list[str]) -> None:
    root, target = live_root(run), decision.playbook_id or ""
    if target not in run.plan.entries:
        raise Refused(f"/{target} cannot run: {run.plan.unavailable[target]}")
    if decision.action == "start" and root is not None:
        raise Refused(f"/{root.entry.command} is still running")
    if decision.action == "switch":
        if root is None:
            raise Refused("no playbook is running to switch from")
        if any(frame.identity.playbook_id == target for frame in root.stack()):
            raise Refused(f"/{run.plan.entries[target].command} is already running")
        await run.stop()
        facts.append(f"/{root.entry.command} was stopped; what it had done is not undone.")
    await run.start(target, decision.input or "")


async def _dismiss(run: RunController, root: Frame, facts: list[str]) -> None:
    if (active := root.active()) is root:
        await run.stop()
    else:
        await run.on_active(Frame.dismiss)
        facts.append(f"/{active.entry.command} was stopped, and its caller went on.")


async def _deliver(run: RunController, text: str, facts: list[str]) -> None:
    if run.report_at_rest().status == "interrupted":
        raise Refused("a crash interrupted the playbook, so type /resume or /stop first")

    async def tell(frame: Frame) -> None:
        if (await frame.tell(text)).outcome == "no-action":
            facts.append(f"/{frame.entry.command} found nothing to act on in those words.")

    await run.on_active(tell)


async def _apply(run: RunController, root: Frame, action_id: str) -> None:
    active = root.active()
    if all(action.id != action_id for action in active.view.actions):
        raise Refused(f"the playbook does not offer {action_id!r} now")
    if active.resume_action and action_id == active.resume_action.id:
        # Only the Boss, in so many words, can have effects repeated.
        run.check_resumable(retry=False, how="type /retry")
    await run.on_active(lambda frame: frame.apply(action_id))


def _where_now(run: RunController) -> list[str]:
    report = run.report_at_rest()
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
        asked = run.root.active().view.pending_questions  # The next words go to this one alone.
        return [f"{command} asks: {pending.question}" for pending in asked]
    if report.status == "sleeping":
        return [f"{command} waits for a timer.", "Type /resume to wait for it here."]
    cause = f": {report.error.message}" if report.error else ""
    return [f"{command} stopped short{cause}.", "Type /resume to go on, or /stop to give up."]
