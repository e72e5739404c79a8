"""Holds an agent's step to its state's ``changes``: Git is asked before the work, and after."""

import msgspec
from msgspec.structs import replace

from playcall.actors.context import StepRuntime
from playcall.git.baseline import Baseline
from playcall.git.rules import check, listed, shown
from playcall.machine.events import Breached, Chose, Observed
from playcall.machine.inputs import own_task
from playcall.machine.position import Step
from playcall.machine.states import AgentState
from playcall.ports.errors import ChangesBreach

NOTE = "gitNote"
"""The member of a call's payload with the part of its prompt that comes from Git."""

_RULES = {
    "none": "it must leave the repository exactly as it found it",
    "commit": (
        "all of its work must be in new commits on the same branch, on top of the earlier ones, "
        "and what was uncommitted before it must stay as it was"
    ),
}


async def prepare_step(runtime: StepRuntime, step: Step, state: AgentState) -> str:
    """Store the step's baseline if it has none yet, and return a note for the end of its prompt."""
    if runtime.setup.worktree is None:
        return ""
    baseline = await _baseline(runtime, step)
    note = ""
    if state.changes == "commit" and baseline.start.files and not baseline.start.operation:
        note += (
            "\n\nThese paths (from the top of the repository) hold uncommitted work that is not "
            "yours. Leave it as it is and out of your commits, so stage your files by name. If the "
            "task is about one of them, edit and commit it with that work still in it.\n"
            + listed(map(shown, baseline.start.files))
        )
    if step.breach is not None:
        note += (
            f"\n\nYou have answered this once, but Git disagrees. {step.breach}\n"
            "Put that right, and then give your whole reply again. You may redo the commits that "
            "you made in this step, and delete files that you made. Discard nothing else: if a "
            "change is not yours, or cannot be put right, ask the Boss."
        )
    return note


async def accept_outcome(runtime: StepRuntime, step: Step, state: AgentState, event: Chose) -> None:
    """Send the outcome if Git bears it out. A breach goes back to the agent, once.

    Raises:
        ChangesBreach: The agent has already had its chance.
    """
    worktree, rule = runtime.setup.worktree, state.choices[event.guard].changes or state.changes
    assert rule is not None
    if worktree is None:
        runtime.send(_with_commits(runtime, state, event, []))
        return
    baseline = await _baseline(runtime, step)
    with runtime.cancellable(None):
        findings = await check(worktree, baseline, rule, _request(runtime, step))
    if findings.breaches:
        found = "; ".join(findings.breaches)
        if step.breach is not None:
            raise ChangesBreach(f"{step.state_id} broke `changes: {rule}`: {found}")
        why = f"For this step to end in `{event.guard}`, {_RULES[rule]}. But {found}."
        await runtime.emit_status(
            f"Git disagrees, so {step.state_id} is asked again: {found}.", notice=True
        )
        runtime.send(Breached(step.key, why))
        return
    if findings.included:
        names = listed(findings.included)
        await runtime.emit_status(
            f"{step.state_id} edited and committed your work in {names}.", notice=True
        )
    runtime.send(_with_commits(runtime, state, event, findings.commits))


def _with_commits(
    runtime: StepRuntime, state: AgentState, event: Chose, commits: list[str]
) -> Chose:
    if state.commits is None:
        return event
    earlier = runtime.context.get(state.commits)
    every = commits + (earlier if isinstance(earlier, list) else [])
    return replace(event, fields={**event.fields, state.commits: every})


async def _baseline(runtime: StepRuntime, step: Step) -> Baseline:
    if step.baseline is not None:
        return msgspec.convert(step.baseline, Baseline)
    assert runtime.setup.worktree is not None
    with runtime.cancellable(None):
        baseline = Baseline(await runtime.setup.worktree.look())
    runtime.send(Observed(step.key, msgspec.to_builtins(baseline)))
    return baseline


def _request(runtime: StepRuntime, step: Step) -> str:
    """The Boss's own words. A nested playbook's input may hold an agent's, so it does not count."""
    setup = runtime.setup
    task = None if setup.identity.depth else own_task(setup.playbook, runtime.context)
    words = task or None, step.directive, step.answer
    return "\n".join(text for text in words if isinstance(text, str))
