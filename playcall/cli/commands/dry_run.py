"""``run --dry-run``: the prompts, commands and route of a run that does not happen."""

import sys
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from playcall._wording import counted, duration, visible
from playcall.actors.judging.verdict import field_value
from playcall.cli.flags import AgentFlags, DryRunFlags, pairs
from playcall.cli.terminal import output, status
from playcall.cli.terminal.approval import in_foreground
from playcall.cli.terminal.stdin import piped_text
from playcall.files import Fault, ValidationError, did_you_mean
from playcall.host import Plan, Report
from playcall.host.planning.options import read_value
from playcall.host.planning.prepare import survey
from playcall.machine.each import EachState
from playcall.machine.graph import edges
from playcall.machine.playbook import Playbook
from playcall.machine.states import (
    NEEDS_REPLY,
    AgentState,
    AskState,
    FieldType,
    PassingState,
    WorkingState,
)
from playcall.machine.wait import WaitState
from playcall.ports.errors import PlaycallError
from playcall.ports.results import ScriptRequest
from playcall.ports.wire import Json, JsonObject, to_json
from playcall.testing.exits import ERROR, TIMEOUT, Exit
from playcall.testing.simulation import Request
from playcall.testing.walk import ITEMS_SHOWN, KEPT, LANDED, Stuck, Walk

_SCRIPTS = {"setup": "sets up its worktree", "check": "lands, if this passes on the merged work"}


def dry_run(
    playbook: str,
    text: str | None,
    agents: AgentFlags,
    option: list[str] | None,
    cwd: Path,
    flags: DryRunFlags,
    *,
    trace: Path | None,
    as_json: bool,
) -> int:
    if not flags.dry_run:
        raise PlaycallError("--choose and --field are for a dry run; add --dry-run")
    if trace:
        raise PlaycallError("a dry run has no trace; --json gives its steps")
    plan = survey(
        playbook,
        agents.load(partly=True),
        players=agents.players,
        captain=agents.captain,
        options=pairs("--option", "NAME=VALUE", option),
        cwd=cwd,
    )
    choices: dict[str, deque[str]] = {}
    for word in flags.choose or ():
        [(key, names)] = pairs("--choose", "STATE=OUTCOME", [word]).items()
        choices.setdefault(key, deque()).extend(name.strip() for name in names.split(","))
    fields = pairs("--field", "NAME=VALUE", flags.field)
    values = {name: read_value(value, None) for name, value in fields.items()}
    if faults := [*_bad_choices(plan, choices), *_bad_fields(plan, values)]:
        raise ValidationError(faults)
    asking = not (choices or as_json) and sys.stdin.isatty() and in_foreground()
    guide = _PrintingGuide(choices, asking=asking, quiet=as_json)
    if text is None and plan.playbook.input and not sys.stdin.isatty():
        text = piped_text().strip()
    ending: JsonObject
    try:
        result = Walk(plan, plan.playbook.id, guide, values).run(text or None)
        report = Report(
            session_id="", status="succeeded" if result.success else "ended", result=result
        )
        ending, words = to_json(result), status.describe(report, plan)
    except Stuck as stuck:
        ending = {"outcome": "failed", "error": to_json(stuck.error)}
        words = f"✗ The run would stop in {stuck}"
    if as_json:
        output.print_json(ending | {"dryRun": True, "steps": guide.steps})
    else:
        output.say(f"\n{words}")
    for key, left in choices.items():
        if left:
            output.warn(f"the walk had no use for --choose {key}={','.join(left)}")
    output.note("This was a dry run: no agent was called and no script ran.")
    return output.OK if ending.get("success") else output.FAILED


class _PrintingGuide:
    """Prints each step, and picks its exit: by --choose, else by asking, else the first."""

    def __init__(self, choices: Mapping[str, deque[str]], *, asking: bool, quiet: bool) -> None:
        self.steps: list[JsonObject] = []
        self._choices = choices
        self._asking = asking
        self._quiet = quiet
        self._open: dict[tuple[str, str], JsonObject] = {}

    def spread(self, walk: Walk, state_id: str, total: int, made_up: bool) -> None:
        self._begin(walk, state_id).update(items=total, madeUp=made_up)
        state = walk.playbook.states[state_id]
        assert isinstance(state, EachState)
        facts = [counted(total, "made-up item" if made_up else "item"), *state.settings]
        if total > ITEMS_SHOWN:
            facts.append(f"the first {ITEMS_SHOWN} are shown")
        about = output.one_line(state.description or "")
        self._say(walk, f"● {_name(walk, state_id)}  {', '.join(facts)}  {about}".rstrip())

    def show(self, walk: Walk, state_id: str, request: Request | str) -> None:
        facts: JsonObject
        if isinstance(request, str):
            who, text, facts = "asks the Boss", request, {"question": request}
        elif isinstance(request, ScriptRequest):
            who, text = "script", output.script_text(request.command, request.env, request.stdin)
            facts = {"command": request.command, "env": request.env}
            if request.stdin is not None:
                facts["stdin"] = request.stdin
        elif request.kind == "script":
            facts, who = request.details, _SCRIPTS[request.details["purpose"]]
            text = output.script_text(facts["command"], facts["env"], None)
        elif request.kind == "wait":
            who, text, facts = "waits", duration(request.details["wait"]), request.details
        elif request.kind == "function":
            who, text, facts = "function", f"{request.details['function']}()", request.details
        else:
            details = request.details
            keys = {"roleId": "roleId", "prompt": "prompt", "playbookId": "call", "text": "text"}
            facts = {name: details[key] for key, name in keys.items() if key in details}
            who = f"calls {facts['call']}" if "call" in facts else facts.get("roleId", "Captain")
            text = facts.get("prompt") or facts.get("text", "")
        self._begin(walk, state_id).update(facts)
        about = (state := walk.playbook.working.get(state_id)) and state.description
        self._say(
            walk, f"● {_name(walk, state_id)}  {who}  {output.one_line(about or '')}".rstrip()
        )
        for line in visible(text).rstrip().split("\n"):
            self._say(walk, f"  │ {line}".rstrip())

    def choose(self, walk: Walk, state_id: str, exits: Sequence[Exit]) -> Exit:
        name, _ = walk.playbook.split_key(state_id)
        for key in (f"{walk.playbook.id}.{name}", name):
            if (left := self._choices.get(key)) and (choice := _named(left[0], exits)):
                left.popleft()
                return choice
        real = [it for it in exits if it.outcome not in (ERROR, NEEDS_REPLY) or it.target]
        return self._ask(walk, exits) if self._asking and len(real) > 1 else exits[0]

    def moved(self, walk: Walk, state_id: str, choice: Exit) -> None:
        key = walk.playbook.id, state_id
        just_shown = key in self._open and self._open[key] is self.steps[-1]
        label = "" if just_shown else f"{_name(walk, state_id)}: "
        step = self._open.get(key) or self._begin(walk, state_id)
        del self._open[key]
        step |= {"outcome": choice.outcome, "next": choice.target, "assumed": choice.assumed}
        self._say(walk, f"  {label}{choice}{'  (assumed)' * choice.assumed}")

    def _begin(self, walk: Walk, state_id: str) -> JsonObject:
        name, item = walk.playbook.split_key(state_id)
        step: JsonObject = {"playbookId": walk.playbook.id, "stateId": name}
        if item is not None:
            step["item"] = item
        step |= {"outcome": None, "next": None, "assumed": False}
        self.steps.append(step)
        self._open[walk.playbook.id, state_id] = step
        return step

    def _ask(self, walk: Walk, exits: Sequence[Exit]) -> Exit:
        from playcall.cli.terminal.editor import ask

        numbered = {str(number): choice for number, choice in enumerate(exits, 1)}
        for number, choice in numbered.items():
            output.note(f"{_indent(walk)}  {number}. {choice}")
        while word := ask("which way? [1]").strip():
            if chosen := numbered.get(word) or _named(word, exits):
                return chosen
            hint = did_you_mean(word, dict.fromkeys(choice.outcome for choice in exits))
            output.note(f"There is no way {word!r}; {hint or 'give its number'}")
        return exits[0]

    def _say(self, walk: Walk, line: str) -> None:
        if not self._quiet:
            output.say(_indent(walk) + line)


def _named(word: str, exits: Sequence[Exit]) -> Exit | None:
    """The best exit with this outcome, or else with this target."""
    matches = [choice for choice in exits if choice.outcome == word]
    return next(iter(matches or [choice for choice in exits if choice.target == word]), None)


def _name(walk: Walk, state_id: str) -> str:
    return f"{walk.playbook.id}.{state_id}" if walk.path[1:] else state_id


def _indent(walk: Walk) -> str:
    return "    " * (len(walk.path) - 1)


def _bad_choices(plan: Plan, choices: Mapping[str, Sequence[str]]) -> Iterator[Fault]:
    known: dict[str, dict[str, None]] = {}
    for name, entry in plan.entries.items():
        for state_id, words in _words(entry.playbook).items():
            for key in (state_id, f"{name}.{state_id}"):
                known.setdefault(key, {}).update(dict.fromkeys(words))
    for key, names in choices.items():
        if key not in known:
            hint = did_you_mean(key, [it for it in known if ("." in it) == ("." in key)])
            yield Fault((), f"--choose {key}: there is no such state", hint)
            continue
        for word in names:
            if word not in known[key]:
                message = f"--choose {key}: {word!r} is no outcome of it"
                yield Fault((), message, did_you_mean(word, known[key]))


def _words(playbook: Playbook) -> dict[str, list[str]]:
    """What --choose takes in each state: an outcome, a next state, an error or a question."""
    words: dict[str, list[str]] = {}
    for _, state_id, whole in playbook.walk():
        state = playbook.working.get(state_id, whole)
        if isinstance(state, WorkingState):
            words[state_id] = list(state.choices)
            words[state_id] += [ERROR] * (not isinstance(state, AskState | WaitState))
            words[state_id] += [TIMEOUT] * (isinstance(state, AskState) and bool(state.timeout))
            words[state_id] += [NEEDS_REPLY] * isinstance(state, AgentState)
            words[state_id] += (
                [LANDED if whole.land else KEPT]
                if isinstance(whole, EachState) and whole.lands
                else []
            )
        elif isinstance(state, PassingState):
            words[state_id] = []
    for edge in edges(playbook):
        if edge.kind == "next":
            words[edge.source].append(edge.target)
    return words


def _bad_fields(plan: Plan, fields: Mapping[str, Json]) -> Iterator[Fault]:
    playbooks = [entry.playbook for entry in plan.entries.values()]
    states = [state for it in playbooks for state in it.working.values()]
    written = {name: None for it in states for path, name in it.writes() if path != ("into",)}
    outcomes = [outcome for it in states for outcome in it.outcomes.values()]
    for name, value in fields.items():
        if name not in written:
            yield Fault((), f"--field {name}: no step fills it", did_you_mean(name, written))
        errors = [_type_error(value, it.fields[name], name) for it in outcomes if name in it.fields]
        if errors and all(errors):
            yield Fault((), f"--field {errors[0]}")


def _type_error(value: Json, kind: FieldType, name: str) -> str | None:
    try:
        field_value(value, kind, name)
    except ValueError as error:
        return str(error)
    return None
