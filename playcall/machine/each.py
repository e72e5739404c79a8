"""The state that fans out: one piece of work, done for each item of a list."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, TypeAlias

import attrs

from playcall.files import Fault, KeyPath
from playcall.machine.states import (
    DONE,
    EXIT_STATUS,
    Adjudication,
    CallState,
    Changes,
    FunctionState,
    Outcome,
    PassingState,
    PlayerState,
    Restart,
    ScriptState,
    WorkingState,
)
from playcall.machine.worktrees import Land, WorktreeSetup
from playcall.ports.wire import Json

MAX_ITEMS = 100_000
MAX_CONCURRENCY = 1_000

Join: TypeAlias = Literal["all", "all_or_cancel", "any", "settled"]

WORK_KINDS: Mapping[str, Any] = {
    it.kind: it for it in (CallState, PlayerState, ScriptState, FunctionState)
}
_OWN_KEYS = {"each", "as_", "concurrency", "join", "into", "worktree", "land"}
_OWN_KEYS |= {"next", "on_error", "max_visits", "on_limit"}
_SCALARS = (str, int, float)
_OUTPUT = "output"
_OUTCOME = "outcome"


@attrs.frozen(kw_only=True, slots=False)
class EachState(PassingState):
    """Runs a playbook, a player, a script or a function for each item of a list, a few at once.

    Beside its own keys it has those of that work, which mean what they do in a state of that kind.
    """

    kind, noun, shape = "each", "an each state", "[[{}]]"
    field_keys = ("into",)

    each: str | Sequence[Json]
    """An expression that gives the list, or the list itself."""
    as_: str = "item"
    """The item's name in placeholders."""
    concurrency: int | str = 4
    """How many items work at once: a number, or an expression such as ``options.jobs``."""
    join: Join = "all"
    """What a failed item means to the others, and to the state."""
    into: str | None = None
    """The context field for the results, in the order of the items."""
    worktree: bool | WorktreeSetup = False
    """Whether each item gets a branch and a worktree of its own, or how to set one up."""
    land: Land | None = None

    call: str | None = None
    text: str | None = None
    """The child's input. The default is the item."""
    role: str | None = None
    prompt: str | None = None
    prompt_file: str | None = None
    adjudicate: Adjudication | None = None
    changes: Changes | None = None
    outcomes: Mapping[str, Outcome] = attrs.Factory(dict)
    run: str | None = None
    env: Mapping[str, str] = attrs.Factory(dict)
    stdin: str | None = None
    capture: str | None = None
    capture_json: str | None = None
    function: str | None = None
    timeout: float | None = None
    """Seconds for one attempt of one item."""
    restart: Restart | None = None
    idempotent: bool = False

    @property
    def lands(self) -> bool:
        """Whether an item has to land, or to commit what is left, before it has succeeded."""
        return bool(self.worktree)

    @functools.cached_property
    def mender(self) -> PlayerState | None:
        """The state that a call to mend an item is made as."""
        if self.land is None or self.land.role is None:
            return None
        return PlayerState(role=self.land.role, prompt="", timeout=self.land.timeout)

    @functools.cached_property
    def scripts(self) -> Mapping[KeyPath, ScriptState]:
        """The set-up and the check, by the paths of their commands."""
        scripts: dict[KeyPath, ScriptState] = {}
        if isinstance(worktree := self.worktree, WorktreeSetup):
            scripts["worktree", "setup"] = ScriptState(run=worktree.setup, env=worktree.env)
        if land := self.land:
            scripts["land", "check"] = ScriptState(run=land.check, env=land.env)
        return scripts

    @functools.cached_property
    def work(self) -> WorkingState:
        """The state that each item is a step of."""
        given = self._work_keys
        kind: Any = next((it for key, it in WORK_KINDS.items() if key in given), ScriptState)
        fields = attrs.fields_dict(kind)
        keys = {name: "" for name, it in fields.items() if it.default is attrs.NOTHING}
        if kind is CallState:
            keys |= {"text": f"{{{{ {self.as_} }}}}", "into": _OUTPUT}
        whole: Mapping[type, Mapping[str, Any]] = {
            PlayerState: {"outcomes": {DONE: Outcome(verbatim=(_OUTPUT,))}},
            ScriptState: {"capture": _OUTPUT},
        }
        if not self._names_fields:
            keys |= whole.get(kind, {})
        work: WorkingState = kind(**keys | {key: given[key] for key in given if key in fields})
        return work

    def output(self, fields: Mapping[str, Json], guard: str | None = None) -> Json:
        """An item's output: the fields that its work names, or else all that the work gave."""
        if not self._names_fields:
            return fields.get(_OUTPUT)
        named = {name: value for name, value in fields.items() if name != EXIT_STATUS}
        return ({_OUTCOME: guard, **named} if guard and self.outcomes else named) or None

    @property
    def summary(self) -> str:
        source = self.each if isinstance(self.each, str) else len(self.each)
        return f"each of {source}: {self.work.summary}"

    @property
    def settings(self) -> list[str]:
        settings = {
            f"{self.concurrency} at a time": True,
            f"join {self.join}": self.join != "all",
            "in worktrees": self.worktree and not self.land,
            "landed behind a check": self.land,
        }
        return [words for words, holds in settings.items() if holds]

    @functools.cached_property
    def templates(self) -> Sequence[tuple[KeyPath, str]]:
        texts = [(path, text) for path, text in self.work.templates if path[0] in self._work_keys]
        for where, script in self.scripts.items():
            texts += (((where[0], *path), text) for path, text in script.templates)
        return texts

    @property
    def expressions(self) -> Mapping[str, str]:
        given = {"each": self.each, "concurrency": self.concurrency}
        return {key: it for key, it in given.items() if isinstance(it, str) and it.strip()}

    def faults(self, playbook_id: str) -> Iterator[Fault]:
        if isinstance(self.concurrency, str) and not self.concurrency.strip():
            yield Fault(("concurrency",), "is blank")
        if isinstance(self.concurrency, int) and not 1 <= self.concurrency <= MAX_CONCURRENCY:
            yield Fault(("concurrency",), f"must be from 1 to {MAX_CONCURRENCY:,}")
        yield from self._worktree_faults(playbook_id)
        kinds = [key for key in WORK_KINDS if key in self._work_keys]
        if len(kinds) != 1:
            found = " and ".join(f"`{key}`" for key in kinds) or "none"
            message = f"needs exactly one of {', '.join(WORK_KINDS)} for its items"
            yield Fault((), f"{message}, but has {found}")
            return
        work = self.work
        for key in self._work_keys:
            if not hasattr(work, key):
                yield Fault((key,), f"an item that is {work.noun} takes no `{key}`")
        if isinstance(work, PlayerState) and self.prompt is None:
            yield Fault(("prompt",), "is missing")
        if isinstance(work, ScriptState) and self.outcomes:
            hint = "an item succeeds if its script exits with 0"
            yield Fault(("outcomes",), "an item that is a script takes no `outcomes`", hint)
        if self.changes == "commit" and self.concurrency != 1 and not self.worktree:
            message = "Git cannot tell one item's commits from another's"
            yield Fault(("changes",), message, "set `worktree: true`, or `concurrency: 1`")
        for path, name in work.writes():
            if name in (_OUTCOME, "guard", EXIT_STATUS):
                yield Fault(path, f"the field name {name!r} is reserved")
        yield from work.faults(playbook_id)

    def _worktree_faults(self, playbook_id: str) -> Iterator[Fault]:
        if self.land and not self.worktree:
            yield Fault(("land",), "only work in a worktree can land", "add `worktree: true`")
        yield from self.land.faults() if self.land else ()
        for where, script in self.scripts.items():
            if not script.run.strip():
                yield Fault(where, "is blank")
            for fault in script.faults(playbook_id):
                path = where if fault.path == ("run",) else (where[0], *fault.path)
                yield attrs.evolve(fault, path=path)

    @functools.cached_property
    def _work_keys(self) -> Mapping[str, Any]:
        """The keys that are given for the work."""
        values = attrs.asdict(self, recurse=False).items()
        return {k: it for k, it in values if k not in _OWN_KEYS and (it or type(it) in _SCALARS)}

    @functools.cached_property
    def _names_fields(self) -> bool:
        return bool(self.outcomes or self.capture or self.capture_json)
