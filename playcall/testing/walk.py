"""A dry run: a walk through a playbook in which outcomes are chosen and replies are made up."""

import contextlib
import json
import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from msgspec.structs import replace

from playcall.actors.judging.verdict import asked_for, field_value, whole_reply_fields
from playcall.host.planning.plan import Plan
from playcall.host.planning.prepare import ANYONE
from playcall.machine import events
from playcall.machine.conditions import names_read
from playcall.machine.each import EachState
from playcall.machine.events import Asked, Chose, Event, Failed
from playcall.machine.fan_out import has_failed, has_room, is_decided, spread
from playcall.machine.inputs import read_input
from playcall.machine.items import each_at, results_of, scope_of
from playcall.machine.position import FanOut, ItemLog, Step, expression_scope, staged_fields
from playcall.machine.states import (
    DONE,
    EXIT_STATUS,
    NEEDS_REPLY,
    AgentState,
    AskState,
    Condition,
    FunctionState,
    Next,
    PassingState,
    ScriptState,
)
from playcall.machine.template import StandIn, as_text, look_up, render
from playcall.machine.wait import WaitState
from playcall.ports.errors import WorkflowError
from playcall.ports.results import (
    CaptainResult,
    PlaybookResult,
    PlayerResult,
    ScriptRequest,
    ScriptResult,
    Settled,
)
from playcall.ports.values import ErrorInfo, Identity, RunResult
from playcall.ports.wire import Json, JsonObject
from playcall.runtime.control import result_of
from playcall.runtime.item_events import PUBLIC_NOTES
from playcall.testing.exits import ERROR, TIMEOUT, Exit, distances, exits_of
from playcall.testing.made_up_items import made_up_items
from playcall.testing.simulation import CallRequest, Request, Simulation

MAX_VISITS = 1000
ITEMS_SHOWN = 3
LANDED, KEPT = "landed", "kept"
_REPEATS = 10
"""How often the best exit is taken before another is tried, lest a loop never end."""


class Guide(Protocol):
    """Sees each step of a walk, and picks the exit to take. An item's id is as in ``port[3]``."""

    def spread(self, walk: "Walk", state_id: str, total: int, made_up: bool) -> None:
        """An `each` state begins. Of its items, the guide will see `ITEMS_SHOWN`."""

    def show(self, walk: "Walk", state_id: str, request: Request | str) -> None:
        """A call, a script, or the text of a question."""

    def choose(self, walk: "Walk", state_id: str, exits: Sequence[Exit]) -> Exit:
        """Pick one of ``exits``. The first is the best, and mishaps come last."""

    def moved(self, walk: "Walk", state_id: str, choice: Exit) -> None:
        """The step has ended, and ``choice.target`` is where the machine now is."""


class _Unseen:
    """The guide of the items past the first few. They are walked only to find what fails."""

    def choose(self, walk: "Walk", state_id: str, exits: Sequence[Exit]) -> Exit:
        return exits[0]

    def show(self, *_: object) -> None:
        pass

    spread = moved = show


class Stuck(Exception):
    """The walk can go no further in this playbook, and so in none of its callers."""

    def __init__(self, walk: "Walk", error: ErrorInfo) -> None:
        super().__init__(f"{walk.playbook.id}.{walk.position.at}: {error.message}")
        self.error = error


class Walk(Simulation):
    """One playbook of a dry run. ``values`` stand in for what steps would put into those fields."""

    def __init__(
        self,
        plan: Plan,
        name: str,
        guide: Guide,
        values: Mapping[str, Json],
        caller: "Walk | None" = None,
    ) -> None:
        entry = plan.entries[name]
        super().__init__(entry.playbook, entry.options)
        for role, player in entry.roles.items():
            if player.agent != ANYONE:
                self.identities[role] = entry.bindings[role].prompt_identity
        self.path: tuple[str, ...] = (*caller.path, name) if caller else (name,)
        self._plan, self._values = plan, values
        self._guide = self._main_guide = guide
        self._key = ""
        self._listed: int | None = None
        self._made_up: set[str] = caller._made_up if caller else set()
        self._distances = distances(entry.playbook)
        self._visits = Counter[str]()
        self._taken = Counter[tuple[str, Exit]]()

    def run(self, text: str | None) -> RunResult:
        """Walk to a final state, or raise `Stuck`. With no ``text``, the task is made up."""
        label = self.playbook.input if isinstance(self.playbook.input, str) else "task"
        self.move(events.Start(text or f"<{label}>", self._input(text)))
        self._list_items()
        while (position := self.position).phase != "done":
            if position.phase == "failed":
                assert position.error is not None
                raise Stuck(self, position.error)
            ready = [step for step in position.steps.values() if step.runnable]
            decided = is_decided(self.playbook, position) if position.fan else position.error
            if position.phase == "waiting":
                self._reply(next(step for step in position.unfinished_steps() if step.waiting))
            elif ready and not decided:
                self._work(ready[0])
            elif has_room(self.playbook, position):
                self.move(events.Admitted())
            else:
                self._join()
            self._list_items()
        context = json.loads(json.dumps(position.context))  # An item's output may hold a `StandIn`.
        return result_of(self.playbook, replace(position, context=context))

    def _list_items(self) -> None:
        """On entering an `each` state, stand in for its list if that comes of made-up values."""
        position, state = self.position, self.playbook.states[self.position.at]
        if type(state) is not EachState or position.phase != "busy":
            return
        if (fan := position.fan) and (fan.started or fan.number == self._listed):
            return
        made_up = isinstance(state.each, str) and self._is_unknown(state.each, position.context)
        if made_up:
            serial = position.serial + 1
            fan = FanOut(serial, made_up_items(state, self._make_up), ItemLog())
            position = replace(position, error=None, fan=fan, serial=serial)
            self.position, _ = spread(self.playbook, position, state)
        if fan:
            self._listed = fan.number
            self._guide.spread(self, position.at, len(fan.values), made_up)

    def move(self, event: Event) -> None:
        self.position = replace(self.position, context=self._marked(self.position.context))
        if isinstance(event, Chose | Failed):
            event = replace(event, fields=self._marked(event.fields))
        super().move(event)
        self.position = replace(self.position, context=self._marked(self.position.context, str))

    @property
    def context(self) -> Mapping[str, Json]:
        return self._marked(super().context)

    def _marked(self, fields: Mapping[str, Json], kind: type[str] = StandIn) -> JsonObject:
        """Give made-up texts the type ``kind``. A `StandIn` is no JSON, so none may be kept."""
        return {
            name: kind(value) if isinstance(value, str) and value in self._made_up else value
            for name, value in fields.items()
        }

    def answer(self, request: Request) -> Any:
        if isinstance(request, ScriptRequest):
            self._guide.show(self, self._key, request)
            return ScriptResult(0, stdout="null")
        state_id = self._key
        self._guide.show(self, state_id, request)
        if request.kind != "playbook":
            kind = PlayerResult if request.kind == "player" else CaptainResult
            return kind("ok", self._make_up(f"reply of {state_id}"))
        name = request.details["playbookId"]
        if name in self.path or name not in self._plan.entries:
            hint = "; set the field that names it" if name in self._made_up else ""
            raise WorkflowError(f"the playbook {name!r} cannot be called here{hint}")
        child = Walk(self._plan, name, self._guide, self._values, self)
        try:
            result = child.run(request.details["text"])
        except Stuck as stuck:
            if self.position.forked:  # The join decides what comes of that.
                raise WorkflowError(str(stuck)) from None
            raise
        return Settled(PlaybookResult.of(Identity(name, name), result))

    def _input(self, text: str | None) -> JsonObject:
        """The fields of a task that is an object. What is missing or made up cannot be checked."""
        if text is None or not self._made_up.isdisjoint(re.findall(r"<[^<>]*>", text)):
            return {name: self._make_up(name) for name in self.playbook.input_fields}
        return read_input(self.playbook, text)

    def _reply(self, step: Step) -> None:
        if isinstance(self.playbook.working[step.state_id], AskState):
            self._guide.show(self, step.state_id, step.question or "")
        self.move(events.Answer(step.key, self._make_up(f"answer to {step.key}")))

    def _work(self, step: Step) -> None:
        self._key = state_id = step.key
        self._guide = _Unseen() if (step.item or 0) >= ITEMS_SHOWN else self._main_guide
        if step.finished is not None:
            self._land(step)
            return
        if step.item is not None and step.attempt == 1 and step.answer is None:
            scripts = each_at(self.playbook, self.position)[0].scripts
            self._show_script(step, scripts.get(("worktree", "setup")), "setup")
        self._count_visit(state_id)
        state = self.playbook.working[step.state_id]
        if isinstance(state, FunctionState):
            self._guide.show(self, state_id, CallRequest("function", {"function": state.function}))
        elif isinstance(state, WaitState):
            self._guide.show(self, state_id, CallRequest("wait", {"wait": state.wait}))
        event = None if isinstance(state, AskState | FunctionState) else self.attempt(step)
        if isinstance(event, Failed):
            self._take(state_id, Exit(ERROR), event)
            return
        reply = event.text if isinstance(event, events.Replied) else None
        if isinstance(state, AgentState | AskState | ScriptState | FunctionState):
            endings = {guard: self._ending(step, guard, reply) for guard in state.choices}
        else:
            assert isinstance(event, Chose)
            endings = {event.guard: event}
        mishaps: dict[str, Event] = {}
        if isinstance(state, AgentState):
            mishaps[NEEDS_REPLY] = Asked(step.key, self._make_up(f"question of {state_id}"))
        if isinstance(state, AskState) and state.on_timeout and TIMEOUT not in endings:
            mishaps[TIMEOUT] = events.TimedOut(step.key)
        if not isinstance(state, AskState | WaitState) and ERROR not in endings:
            error = ErrorInfo.of(WorkflowError("the error that was chosen"))
            fields = self._script_fields(state, 1) if isinstance(state, ScriptState) else {}
            mishaps[ERROR] = Failed(step.key, error, fields)
        routes = {guard: (state.choices[guard].next, it.fields) for guard, it in endings.items()}
        choice = self._choose(state_id, routes, list(mishaps))
        ending = endings.get(choice.outcome) or mishaps[choice.outcome]
        self._take(state_id, choice, ending, getattr(ending, "fields", {}))

    def _count_visit(self, state_id: str) -> None:
        self._visits[state_id] += 1
        if self._visits[state_id] > MAX_VISITS:
            raise Stuck(self, ErrorInfo("Endless", f"still looping after {MAX_VISITS:,} visits"))

    def _show_script(self, step: Step, script: ScriptState | None, purpose: str) -> None:
        """Show the set-up of an item's worktree, or the check of its landing, if there is one."""
        if script is not None:
            scope = scope_of(self.playbook, self.position, step)
            env = {name: render(it, scope, self.identities) for name, it in script.env.items()}
            details = {"purpose": purpose, "command": script.run, "env": env}
            self._guide.show(self, step.key, CallRequest("script", details))

    def _land(self, step: Step) -> None:
        state, _ = each_at(self.playbook, self.position)
        self._show_script(step, state.scripts.get(("land", "check")), "check")
        choice = self._guide.choose(
            self, step.key, [Exit(LANDED if state.land else KEPT), Exit(ERROR)]
        )
        if choice.outcome == ERROR:
            error = ErrorInfo.of(WorkflowError("the error that was chosen"))
            self._take(step.key, choice, Failed(step.key, error))
            return
        notes = {name: self._make_up(f"{name} of {step.key}") for name in PUBLIC_NOTES}
        self.move(events.Noted(step.key, notes))
        self._take(step.key, choice, events.Landed(step.key))

    def _join(self) -> None:
        self._guide, position = self._main_guide, self.position
        at, fan = position.at, position.fan
        group = self.playbook.states[at]
        assert isinstance(group, PassingState)
        self._count_visit(at)
        waits = any(step.waiting for step in position.unfinished_steps())
        if waits and not (is_decided(self.playbook, position) if fan else position.error):
            self.move(events.Joined(at))
        elif position.error or (fan and type(group) is EachState and has_failed(group, fan)):
            self._take(at, Exit(ERROR), events.Joined(at))
        else:
            fields = staged_fields(position)
            if type(group) is EachState:
                fields = {group.into: results_of(position)} if group.into else {}
            choice = self._choose(at, {DONE: (group.next, fields)}, [])
            self._take(at, choice, events.Joined(at), fields)

    def _ending(self, step: Step, guard: str, reply: str | None) -> Chose:
        """The event of an outcome, with its fields filled as an agent or a script might."""
        state = self.playbook.working[step.state_id]
        if isinstance(state, ScriptState):
            status = int(guard != next(iter(state.choices)))
            return Chose(step.key, guard, self._script_fields(state, status))
        outcome = state.choices[guard]
        said = reply or step.reply or ""
        fields: JsonObject = dict.fromkeys(whole_reply_fields(state, outcome), said)
        fields |= {name: self._make_up(name) for name in asked_for(state, outcome)}
        if isinstance(state, AgentState) and state.commits:
            made = [] if outcome.changes else [self._make_up(f"commit of {step.key}")]
            earlier = self.position.context.get(state.commits)
            fields[state.commits] = made + (earlier if isinstance(earlier, list) else [])
        for name in fields.keys() & self._values.keys():
            fields[name] = self._values[name]
            if not isinstance(kind := outcome.fields.get(name, ""), str):
                with contextlib.suppress(ValueError):  # It fits the field of another outcome.
                    fields[name] = field_value(fields[name], kind, name)
        return Chose(step.key, guard, fields)

    def _script_fields(self, state: ScriptState, status: int) -> JsonObject:
        fields: JsonObject = {EXIT_STATUS: status}
        if name := state.capture:
            fields[name] = as_text(self._values.get(name, self._make_up(name)))
        if name := state.capture_json:
            fields[name] = self._values.get(name, self._make_up(name))
        return fields

    def _choose(
        self,
        state_id: str,
        routes: Mapping[str, tuple[Next | None, Mapping[str, Json]]],
        mishaps: list[str],
    ) -> Exit:
        before = expression_scope(self.playbook, self.position)
        exits: list[Exit] = []
        for guard, (route, fields) in routes.items():
            scope = {**before, **fields}
            exits += dict.fromkeys(
                exits_of(guard, route, scope, self.playbook.agent_fields, self._is_unknown)
            )
        exits.sort(
            key=lambda choice: (
                self._taken[state_id, choice] // _REPEATS,
                self._distances.get(choice.target or "", math.inf),
            )
        )
        choice = self._guide.choose(self, state_id, [*exits, *map(Exit, mishaps)])
        self._taken[state_id, choice] += 1
        return choice

    def _take(
        self, state_id: str, choice: Exit, event: Event, fields: Mapping[str, Json] = {}
    ) -> None:
        if choice.assumed and choice.target:
            self.position = replace(self.position, context={**self.position.context, **fields})
            event = events.Jump(choice.target)
        in_branch = state_id != self.position.at
        self.move(event)
        target = "failed" if self.position.phase == "failed" else self.position.at
        self._guide.moved(self, state_id, choice._replace(target=None if in_branch else target))

    def _is_unknown(self, condition: Condition, scope: Mapping[str, Json]) -> bool:
        """Whether a condition reads something that was made up. A function might read anything."""
        names = names_read(condition) if isinstance(condition, str) else [(it,) for it in scope]
        passed = (look_up(name[:end], scope) for name in names for end in range(1, len(name)))
        return any(isinstance(value, str) and value in self._made_up for value in passed) or any(
            self._holds_made_up(look_up(name, scope)) for name in names
        )

    def _holds_made_up(self, value: Json) -> bool:
        if isinstance(value, dict | list):
            return any(map(self._holds_made_up, value.values() if type(value) is dict else value))
        return isinstance(value, str) and value in self._made_up

    def _make_up(self, what: str) -> str:
        self._made_up.add(text := f"<{what}>")
        return text
