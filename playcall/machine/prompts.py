"""Prompts, which may be kept in files and may be written in Jinja.

Loading copies each file into its state, so a session keeps it. Jinja is slow to import, so it
waits for the first prompt that needs it.
"""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

import attrs

from playcall.files import Document, Fault, KeyPath, ValidationError, read_text
from playcall.files.document import follow
from playcall.machine.draft import Draft
from playcall.machine.states import IDENTITY, AgentState, JinjaText
from playcall.machine.template import Name, parse, render
from playcall.ports.wire import Json, JsonObject

_STATEMENT = re.compile(r"\{%[-+]?\s*(?:if|for|set|include|macro)\b.{0,200}?%\}")


def render_prompt(
    state: AgentState, context: Mapping[str, Json], identities: Mapping[str, str]
) -> str:
    if type(state.prompt_template) is not JinjaText:
        return render(state.prompt, context, identities)
    from playcall.machine import jinja_prompts

    return jinja_prompts.render(state.prompt, {**context, IDENTITY: identities})


def names_in(source: str) -> Mapping[Name, int]:
    """Return each name that a template reads, with its first line. Raises ``TemplateFault``."""
    if type(source) is JinjaText:
        from playcall.machine import jinja_prompts

        return jinja_prompts.names_in(source)
    head, rest = parse(source)
    lines: dict[Name, int] = {}
    line = head.count("\n")
    for name, tail in rest:
        lines.setdefault(name, line)
        line += tail.count("\n")
    return lines


def read_prompts(data: JsonObject, playbook: Path | None) -> Iterator[Fault]:
    """Fill in the ``prompt`` of each state that names a file, and yield what is wrong.

    Data that is from no ``playbook`` file may have both keys, as that of a loaded playbook does.
    """
    for path, state in _states(data, ("states",)):
        if not isinstance(name := state.get("prompt_file"), str):
            continue
        at = (*path, "prompt_file")
        if "prompt" in state:
            if playbook is not None:
                yield Fault(at, "cannot stand beside `prompt`", "keep one of them")
            continue
        state["prompt"] = "unread"
        if playbook is None:
            yield Fault(at, "needs a playbook that is itself a file", "use `prompt`")
            continue
        try:
            state["prompt"] = read_text(_beside(playbook, name))
        except ValidationError as error:
            yield from (Fault(at, f"{it.file} {it.message}", it.hint) for it in error.faults)


def in_prompt_file(fault: Fault, document: Document) -> Fault:
    """Have a fault in a prompt that came from a file point into that file."""
    name = document.get(*fault.path[:-1], "prompt_file")
    playbook = document.place(()).file
    if fault.path[-1:] != ("prompt",) or not isinstance(name, str) or playbook is None:
        return fault
    file, line = str(_beside(Path(playbook), name)), (fault.text_line or 0) + 1
    return attrs.evolve(fault, path=(*fault.path[:-1], "prompt_file"), file=file, line=line)


def statements_as_text(draft: Draft) -> Iterator[Fault]:
    """Point at each plain prompt that was written as if it were Jinja."""
    for path, _, state in draft.walk():
        for key, text in state.templates:
            is_plain = key == ("prompt",) and type(text) is not JinjaText
            if is_plain and (found := _STATEMENT.search(text)):
                message = f"`{found[0]}` reaches the agent as text"
                hint = "for Jinja, put the prompt in a `prompt_file` named *.j2"
                line = text.count("\n", 0, found.start())
                yield Fault((*path, *key), message, hint, text_line=line)


def _beside(playbook: Path, name: str) -> Path:
    return (playbook.resolve() if playbook.is_symlink() else playbook).parent / name


def _states(data: JsonObject, path: KeyPath) -> Iterator[tuple[KeyPath, JsonObject]]:
    states = follow(data, path)
    for name, state in states.items() if isinstance(states, dict) else ():
        if isinstance(state, dict):
            yield (*path, name), state
            yield from _states(data, (*path, name, "parallel"))
