"""A session's steps, their diffs, and where a fork came from."""

from collections.abc import Iterator, Sequence

from playcall._wording import counted
from playcall.cli.terminal import output
from playcall.host import Fork, StepDiff, StoredStep
from playcall.host.planning.reload import NOT_RELOADED
from playcall.ports.wire import to_json

Steps = Sequence[tuple[StoredStep, StepDiff | None]]


def fork_lines(fork: Fork, *, detached: bool) -> Iterator[str]:
    """A fork that runs in this terminal will point out an edited playbook by itself."""
    origin, own = output.short_id(fork.origin), output.short_id(fork.session_id)
    yield f"Session {own} is forked from {origin}, just before {fork.at}."
    if fork.branch:
        yield f"It works in {fork.cwd}, on the branch {fork.branch}."
    yield from (f"! {note}" for note in fork.notes if detached or NOT_RELOADED not in note)


def print_steps(steps: Steps, *, patch: bool, as_json: bool) -> None:
    if as_json:
        output.print_json({"steps": [to_json(it) | (to_json(diff) or {}) for it, diff in steps]})
    elif patch:
        _print_patches(steps)
    else:
        output.print_table(("STEP", "CHANGED"), [(it.at, _summary(it, diff)) for it, diff in steps])


def _print_patches(steps: Steps) -> None:
    for step, diff in steps:
        if diff and diff.patch:
            output.say(f"# {step.at}\n{diff.patch.removesuffix(chr(10))}")
    if not any(diff and diff.patch for _, diff in steps):
        kept = any(diff for _, diff in steps)
        output.note("No file was changed." if kept else "No files were kept to compare.")


def _summary(step: StoredStep, diff: StepDiff | None) -> str:
    if diff is None:
        return f"(part of {step.within})" if step.within else "(not known)"
    if not diff.files:
        return "nothing"
    added = sum(it.added or 0 for it in diff.files)
    removed = sum(it.removed or 0 for it in diff.files)
    names = ", ".join(it.path for it in diff.files[:10])
    return f"{counted(len(diff.files), 'file')} +{added} -{removed}: {names}"
