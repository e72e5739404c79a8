"""Every role, field and option that a playbook uses must be one that it has."""

import re
from collections.abc import Collection, Iterator

import attrs

from playcall.files import Fault, KeyPath
from playcall.machine.checks.hints import Hints
from playcall.machine.conditions import names_read
from playcall.machine.draft import Draft
from playcall.machine.each import EachState
from playcall.machine.graph import edges
from playcall.machine.prompts import names_in
from playcall.machine.states import (
    EXIT_STATUS,
    FAILED,
    IDENTITY,
    LAST_ERROR,
    OPTIONS,
    VISITS,
    PassingState,
    PlayerState,
    ScriptState,
)
from playcall.machine.template import Name, TemplateFault

_TAKE_IDENTITY = ("prompt", "env", "stdin")
_QUESTIONS = ("question", "pendingBossQuestion", "pendingBossQuestions")
_UNSET_HINTS = {
    EXIT_STATUS: "only a script sets it",
    LAST_ERROR: "only `on_error` sets it",
    VISITS: "only `when` can read it",
}


class References:
    """Finds the names that a draft uses and does not declare."""

    def __init__(self, draft: Draft, doubtful: frozenset[str], hints: Hints) -> None:
        self._draft = draft
        self._doubtful = doubtful
        self._hints = hints
        # A role that is refused where it is declared is not refused again where it is used.
        parts = (part for role in draft.roles for part in re.split(r"\s*[=|,]\s*", role))
        self._roles = dict.fromkeys((*draft.roles, *parts))
        self._fields = dict.fromkeys(field for _, field in draft.declarations())
        for _, _, state in draft.walk():
            if state.runs_script:
                self._fields[EXIT_STATUS] = None
            if isinstance(state, PassingState) and state.on_error not in (None, FAILED):
                self._fields[LAST_ERROR] = None
        if not doubtful.isdisjoint(draft.states):
            # What was dropped names a state, so it may have been a script or an `on_error`.
            self._doubtful |= {EXIT_STATUS, LAST_ERROR}

    def check(self) -> Iterator[Fault]:
        for path, _, state in self._draft.walk():
            for name, expression in state.expressions.items():
                yield from self._condition((*path, name), expression)
            fields = self._fields
            if isinstance(state, EachState):  # Only its own placeholders can name the item.
                self._fields = {**fields, state.as_: None}
                if state.mender:
                    yield from self._role((*path, "land", "role"), state.mender.role)
                for key, script in state.scripts.items():
                    yield from self._command((*path, *key), script.run)
            if isinstance(work := state.work, PlayerState):
                yield from self._role((*path, "role"), work.role)
            if isinstance(work, ScriptState):
                yield from self._command((*path, "run"), work.run)
            for key, text in state.templates:
                yield from self._template((*path, *key), text, key[0] in _TAKE_IDENTITY)
            self._fields = fields
        for edge in edges(self._draft):
            if isinstance(edge.when, str):
                yield from self._condition((*edge.path[:-1], "when"), edge.when)
        for index, field in enumerate(self._draft.visible):
            if field == LAST_ERROR or (field in _QUESTIONS and field not in self._fields):
                hint = "questions and errors are always shown, apart from the context"
                yield Fault(("visible", index), f"{field!r} cannot be listed", hint)
            else:
                yield from self._field(("visible", index), field, "field")

    def _role(self, path: KeyPath, role: str) -> Iterator[Fault]:
        if role.casefold() == "captain" and role not in self._roles:
            yield Fault(path, "the Captain is not a role", "a Captain state has `captain: true`")
        else:
            yield from self._among(path, role, self._roles, "role", "list it under `roles`")

    def _command(self, path: KeyPath, command: str) -> Iterator[Fault]:
        for name, line in names_in(command).items():
            if name[0] in self._fields or (name[0] in (OPTIONS, IDENTITY) and name[1:]):
                variable = re.sub(r"[^A-Z0-9]", "_", name[-1].upper())
                placeholder = f"{{{{ {'.'.join(name)} }}}}"
                hint = f'add `env: {{{variable}: "{placeholder}"}}` and write "${variable}"'
                message = f"{placeholder} is not filled in a command, where it could run as code"
                yield Fault(path, message, hint, text_line=line)

    def _template(self, path: KeyPath, text: str, takes_identity: bool) -> Iterator[Fault]:
        try:
            names = names_in(text)
        except TemplateFault as error:
            yield Fault(path, f"is not a valid template: {error}", text_line=error.line)
            return
        for name, line in names.items():
            if name[0] != IDENTITY or not takes_identity:
                faults = list(self._value(path, name, "placeholder"))
            elif len(name) == 2:
                faults = list(self._role(path, name[1]))
            else:
                faults = [Fault(path, "`identity` takes one role", "write {{ identity.<role> }}")]
            for fault in faults:
                yield attrs.evolve(fault, text_line=line)

    def _condition(self, path: KeyPath, expression: str) -> Iterator[Fault]:
        try:
            names = names_read(expression)
        except ValueError as error:
            yield Fault(path, f"is not a valid expression: {error}", _syntax_hint(expression))
            return
        for word in re.findall(r"(?<![\w'\"-])\w+(?:-\w+)+", expression):
            if word in self._draft.states or word in self._draft.options or word in self._fields:
                hint = f"write [{word!r}] for .{word}; a field that `when` reads needs _ for -"
                if any(name[-1] == word.partition("-")[0] for name in names):
                    yield Fault(path, f"reads {word} as a subtraction", hint)
                    return
        for name in dict.fromkeys(names):
            if name[0] != VISITS:
                yield from self._value(path, name, "name")
            elif len(name) > 1:
                yield from self._among(path, name[1], self._draft.states, "state")

    def _value(self, path: KeyPath, name: Name, noun: str) -> Iterator[Fault]:
        first, *rest = name
        if first == IDENTITY:
            yield Fault(path, "`identity` is only for `prompt`, `env` and `stdin`")
        elif first != OPTIONS:
            yield from self._field(path, first, noun)
        if first == OPTIONS and rest:
            hint = "declare it under `options`"
            yield from self._among(path, rest[0], self._draft.options, "option", hint)
        elif first == LAST_ERROR and rest:
            yield from self._among(path, rest[0], ("name", "message"), "part of an error")

    def _field(self, path: KeyPath, field: str, noun: str) -> Iterator[Fault]:
        for fault in self._among(path, field, self._fields, noun, "declare it under `context`"):
            hint = _UNSET_HINTS.get(field, fault.hint)
            if field in self._draft.options:
                hint = f"did you mean 'options.{field}'?"
            yield attrs.evolve(fault, hint=hint)

    def _among(
        self, path: KeyPath, word: str, known: Collection[str], noun: str, hint: str | None = None
    ) -> Iterator[Fault]:
        if word not in known and word not in self._doubtful:
            yield Fault(path, f"unknown {noun} {word!r}", self._hints.hint(word, known) or hint)


def _syntax_hint(expression: str) -> str | None:
    if "{{" in expression:
        return "write the names without {{ }}"
    if re.search(r"&&|\|\||!(?!=)", expression):
        return "write `and`, `or` and `not`"
    if re.search(r"(?<![=!<>])=(?!=)|===", expression):
        return "compare with =="
    return None
