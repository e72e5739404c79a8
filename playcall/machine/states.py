"""The kinds of state. Attributes are named after the keys of a playbook file.

A kind's class says all that the loader, the checks, the machine and the drawings need to know of
it. To add a kind, subclass `WorkingState`, list it in `kinds`, and give it an actor.
"""

import functools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Literal, TypeAlias

import attrs

from playcall.files import REQUIRED, Fault, KeyPath
from playcall.ports.wire import Json

READY = "ready"
FAILED = "failed"
AWAIT_REPLY = "awaitBossReply"
IMPLICIT_STATES = (READY, FAILED, AWAIT_REPLY)

DONE = "done"
NEEDS_REPLY = "needsBossReply"

# Context fields that the runtime writes: after a script, and on the way through `on_error`.
EXIT_STATUS = "exitStatus"
LAST_ERROR = "lastError"

# Fields that take a Captain's whole reply. The Boss has seen it, so no judge may reword it.
CAPTAINS_OWN = ("question", "response")

# Names that placeholders or conditions can read, besides the context fields.
OPTIONS = "options"
IDENTITY = "identity"
VISITS = "visits"

MAX_TIMER = 10 * 366 * 24 * 3600
FUNCTION_NAME = r"(\w+(\.\w+)*:)?\w+(\.\w+)*"

Adjudication: TypeAlias = Literal["judge", "marker"]
Changes: TypeAlias = Literal["none", "commit"]
FieldType: TypeAlias = str | Mapping[str, Json]
Condition: TypeAlias = str | Callable[[Mapping[str, Json]], bool]


class JinjaText(str):
    """A template in Jinja, where other texts have only plain placeholders."""

    __slots__ = ()


@attrs.frozen(kw_only=True, slots=False)
class Route:
    """Go ``to`` a state if ``when`` holds of the context. The default route has no ``when``."""

    when: Condition | None = None
    to: str


Next: TypeAlias = str | Sequence[Route]


@attrs.frozen(kw_only=True, slots=False)
class Outcome:
    """One way for a state to end. In a parallel branch it has no ``next``."""

    description: str | None = None
    fields: Mapping[str, FieldType] = attrs.Factory(dict)
    """Context fields to fill from the reply, each with a text's description or a JSON Schema."""
    verbatim: Sequence[str] = ()
    """Context fields that take the whole reply."""
    changes: Literal["none"] | None = None
    """An exception to the state's ``changes: commit``: this outcome says that nothing changed."""
    next: Next | None = None


@attrs.frozen(kw_only=True, slots=False)
class Restart:
    """Try a failing step up to ``attempts`` times in all; the wait doubles from ``backoff``."""

    attempts: int
    backoff: float = 1.0


@attrs.frozen(kw_only=True, slots=False)
class BaseState:
    """What every state has, and the questions that each kind answers about itself."""

    kind: ClassVar[str]
    """The key that makes a state of this kind, such as ``role`` or ``run``."""
    noun: ClassVar[str]
    """What a message calls it."""
    shape: ClassVar[str] = "[{}]"
    """Its box in Mermaid."""
    caption: ClassVar[str] = "{}"
    """What a drawing says under its id, around the value of its key."""
    template_keys: ClassVar[tuple[str, ...]] = ()
    """The keys whose texts take placeholders."""
    field_keys: ClassVar[tuple[str, ...]] = ()
    """The keys that name a context field for it to fill."""
    runs_script: ClassVar[bool] = False
    """Whether it starts processes in the workspace, and sets ``exitStatus``."""
    nests: ClassVar[bool] = False
    """Whether another playbook does its work, in a session that may park and resume."""

    description: str | None = None
    source_item: str | None = None
    """The part of a written procedure that this state carries out. Traces repeat it."""

    @property
    def summary(self) -> str:
        return self.caption.format(getattr(self, self.kind))

    @property
    def work(self) -> "BaseState":
        """The state that its steps are of: itself, unless it repeats some work for many items."""
        return self

    @property
    def settings(self) -> list[str]:
        """What else a drawing says of how it runs, in a few words each."""
        return []

    @functools.cached_property
    def branches(self) -> Mapping[str, "WorkingState"]:
        """The states inside it, by id. Entering it starts a step of each."""
        return {}

    def faults(self, playbook_id: str) -> Iterator[Fault]:
        """Yield what breaks the rules of this kind alone. ``checks`` has those that kinds share."""
        yield from ()

    @functools.cached_property
    def templates(self) -> Sequence[tuple[KeyPath, str]]:
        """Each text that takes placeholders, with the path of its key."""
        return list(_texts({key: getattr(self, key) for key in self.template_keys}, ()))

    @property
    def expressions(self) -> Mapping[str, str]:
        """Its expressions by key, but for the conditions of its routes."""
        return {}

    def writes(self) -> Iterator[tuple[KeyPath, str]]:
        """Yield each context field that this state is told to fill, with the path that says so."""
        for key in self.field_keys:
            if (field := getattr(self, key)) is not None:
                yield (key,), field


@attrs.frozen(kw_only=True, slots=False)
class FinalState(BaseState):
    """Ends the run."""

    kind, noun, shape = "final", "a final state", "([{}])"
    template_keys = ("output",)

    final: Literal["success", "failure"]
    output: Json = None
    """The run's result. A text that is one placeholder keeps that value's type."""


@attrs.frozen(kw_only=True, slots=False)
class PassingState(BaseState):
    """A state that leads on to another."""

    next: Next | None = None
    on_error: str | None = None
    """Where to go when the work fails. The default is ``failed``."""
    max_visits: int | None = None
    on_limit: str | None = None
    """Where to go in place of a visit past ``max_visits``. The default is ``failed``."""


@attrs.frozen(kw_only=True, slots=False)
class WorkingState(PassingState):
    """A state that ends in one of its outcomes."""

    outcomes: Mapping[str, Outcome] = attrs.Factory(dict)
    timeout: float | None = None
    """Seconds for one attempt."""
    restart: Restart | None = None
    idempotent: bool = False
    """Whether the step may run again after a crash, without asking."""

    @property
    def repeatable(self) -> bool:
        """Whether a step may go on after a crash without the Boss's consent."""
        return self.idempotent or self.nests

    @property
    def timer(self) -> float | None:
        """Seconds from entering the state to its deadline, if it has one."""
        return None

    @functools.cached_property
    def choices(self) -> Mapping[str, Outcome]:
        """The declared outcomes, or else the single outcome ``done``."""
        return self.outcomes or {DONE: Outcome(next=self.next)}

    @functools.cached_property
    def memo(self) -> dict[Any, Any]:
        """Room for what the runtime derives from this state once."""
        return {}

    def writes(self) -> Iterator[tuple[KeyPath, str]]:
        for guard, outcome in self.outcomes.items():
            for field in outcome.fields:
                yield ("outcomes", guard, "fields", field), field
            for index, field in enumerate(outcome.verbatim):
                yield ("outcomes", guard, "verbatim", index), field
        yield from super().writes()


@attrs.frozen(kw_only=True, slots=False)
class AgentState(WorkingState):
    """An agent answers a prompt, and its reply is judged. It may ask the Boss instead."""

    field_keys = ("commits",)

    prompt: str
    prompt_file: str | None = None
    """The file beside the playbook that holds the prompt. One named ``*.j2`` is in Jinja."""
    adjudicate: Adjudication | None = None
    changes: Changes | None = None
    """What the step must do to the repository. Git is asked, before any outcome is taken."""
    commits: str | None = None
    """The context field that collects the ids of the step's commits, the newest first."""

    @functools.cached_property
    def prompt_template(self) -> str:
        is_jinja = (self.prompt_file or "").lower().endswith(".j2")
        return JinjaText(self.prompt) if is_jinja else self.prompt

    @functools.cached_property
    def templates(self) -> Sequence[tuple[KeyPath, str]]:
        return [(("prompt",), self.prompt_template)]


@attrs.frozen(kw_only=True, slots=False)
class PlayerState(AgentState):
    """The player who has the role does the work."""

    kind, noun = "role", "a player state"

    role: str
    conversation: Literal["fresh"] | None = None
    """With ``fresh``, each visit starts a new conversation."""


@attrs.frozen(kw_only=True, slots=False)
class CaptainState(AgentState):
    """The Captain does the work."""

    kind, noun, caption = "captain", "a Captain state", "Captain"

    captain: Literal[True] = attrs.field(default=True, metadata=REQUIRED)
    tools: bool = True

    def faults(self, playbook_id: str) -> Iterator[Fault]:
        if self.adjudicate == "marker":
            yield Fault(("adjudicate",), "only a player state can use a marker")
        if self.changes == "commit" and not self.tools:
            yield Fault(("changes",), "the Captain cannot commit with `tools: false`")


@attrs.frozen(kw_only=True, slots=False)
class ScriptState(WorkingState):
    """A shell command does the work, and its exit status picks the outcome."""

    kind, noun, shape, caption = "run", "a script", "[/{}/]", "$ {}"
    template_keys, field_keys = ("env", "stdin"), ("capture", "capture_json")
    runs_script = True

    run: str
    """A command for ``sh -c``. It takes no placeholders: pass values through ``env``."""
    env: Mapping[str, str] = attrs.Factory(dict)
    stdin: str | None = None
    """Text to feed to the script, of any size. It takes placeholders."""
    capture: str | None = None
    """The context field for the end of the script's output."""
    capture_json: str | None = None
    """The context field for all of its stdout, parsed as JSON."""

    def faults(self, playbook_id: str) -> Iterator[Fault]:
        if "\0" in self.run:
            yield Fault(("run",), "holds a NUL character")
        if self.capture_json is not None and self.capture_json == self.capture:
            hint = "give each its own field"
            yield Fault(("capture_json",), "`capture` writes this field too", hint)
        for name in self.env:
            if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
                hint = "use A-Z, a-z, digits and _, and do not start with a digit"
                yield Fault(("env", name), "is not a name that a shell can read", hint)
        for guard in list(self.outcomes)[2:3]:
            hint = (
                "exit 0 takes the first, and any other the second; route on `exitStatus` for more"
            )
            yield Fault(("outcomes", guard), "a script has at most two outcomes", hint)
        for guard, outcome in self.outcomes.items():
            for key in "fields", "verbatim":
                if getattr(outcome, key):
                    hint = "`capture` keeps its output"
                    yield Fault(("outcomes", guard, key), f"a script takes no `{key}`", hint)


@attrs.frozen(kw_only=True, slots=False)
class FunctionState(WorkingState):
    """A Python function does the work, on a copy of the context, and returns the outcome."""

    kind, noun, shape, caption = "function", "a function state", "[/{}/]", "{}()"

    function: str
    """``module:name``, or a plain name for one that the host hands over."""

    def faults(self, playbook_id: str) -> Iterator[Fault]:
        if self.function.strip() and not re.fullmatch(FUNCTION_NAME, self.function):
            hint = "write module:name, as in billing.steps:charge"
            yield Fault(("function",), f"{self.function!r} is not a function's name", hint)
        for guard, outcome in self.outcomes.items():
            if outcome.verbatim:
                hint = "list what it returns under `fields`"
                yield Fault(("outcomes", guard, "verbatim"), "a function has no reply", hint)


@attrs.frozen(kw_only=True, slots=False)
class CallState(WorkingState):
    """Another playbook does the work."""

    kind, noun, shape, caption = "call", "a call", "[[{}]]", "call {}"
    template_keys, field_keys = ("call", "text"), ("into",)
    nests = True

    call: str
    text: str | None = None
    """The child's input. The default is this playbook's own."""
    into: str | None = None
    """The context field for the child's output."""

    def faults(self, playbook_id: str) -> Iterator[Fault]:
        if self.call.strip() == playbook_id:
            yield Fault(("call",), "a playbook cannot call itself")
        if self.outcomes:
            yield Fault(("outcomes",), "a call takes no `outcomes`", "use `next` and `on_error`")


@attrs.frozen(kw_only=True, slots=False)
class AskState(WorkingState):
    """Waits for the Boss, whose answer is the work."""

    kind, noun, shape = "ask", "an ask state", "{{{{{}}}}}"
    template_keys = ("ask",)

    ask: str
    on_timeout: str | None = None
    """Where to go if ``timeout`` seconds pass with no answer."""

    @property
    def timer(self) -> float | None:
        return self.timeout

    @property
    def repeatable(self) -> bool:
        return True

    def faults(self, playbook_id: str) -> Iterator[Fault]:
        if self.timeout is None and self.on_timeout is not None:
            yield Fault(("on_timeout",), "has no effect without `timeout`")
        if self.timeout is not None and self.on_timeout is None:
            yield Fault(("timeout",), "needs `on_timeout`", "name the state to go to")
        if (self.timeout or 0) > MAX_TIMER:
            yield Fault(("timeout",), f"must be at most {MAX_TIMER:,} seconds")
        for key in "restart", "idempotent":
            if getattr(self, key):
                yield Fault((key,), f"an ask state takes no `{key}`", "it only waits for the Boss")
        spellings: dict[str, str] = {}
        for guard in self.outcomes:
            if (twin := spellings.setdefault(guard.casefold(), guard)) != guard:
                yield Fault(("outcomes", guard), f"a reply cannot tell this from {twin!r}")


def changes_of(state: BaseState | None) -> Changes | None:
    return state.changes if isinstance(state, AgentState) else None


def _texts(value: Json, path: KeyPath) -> Iterator[tuple[KeyPath, str]]:
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, Mapping | list):
        for key, item in enumerate(value) if isinstance(value, list) else value.items():
            yield from _texts(item, (*path, key))
