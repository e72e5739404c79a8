"""A whole playbook as one participant. Its players' items and usage make up the trace."""

import contextlib
import functools
from collections.abc import Iterable
from pathlib import Path

import attrs
import trio

from playcall import host
from playcall.agents.contract import ApprovalRequest, Decision, Item, Reply, Turn, Usage
from playcall.agents.cost import Spend
from playcall.agents.registry import make_agent
from playcall.agents.spec import AgentSpec
from playcall.files import Converter, Fault, ValidationError
from playcall.git.checkouts import Checkouts
from playcall.git.runner import LOCAL_GIT
from playcall.harness.actors import agent_setup
from playcall.harness.actors.contract import ActorInput, ActorResult, Setup
from playcall.harness.actors.folder import script_item
from playcall.harness.actors.provider_failures import ending_of, is_provider_failure, note_wait
from playcall.harness.actors.recorder import Driver, Recorder, record
from playcall.harness.evidence.outcomes import Ending, excluded
from playcall.host.observer import CallObserver
from playcall.host.planning.functions import with_functions
from playcall.machine.each import EachState
from playcall.ports.current import current_call
from playcall.ports.errors import GitError
from playcall.ports.results import ScriptRequest, ScriptResult
from playcall.ports.wire import JsonObject
from playcall.supervision import clock

_CLEAN_UP = 60.0


class PlaybookActor(agent_setup.AgentsActor):
    id = "playbook"
    works_through_programs = True
    waits_only_in_record = True

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        plan = _prepare(setup)
        self._plan = attrs.evolve(plan, rates={**plan.rates, **setup.lab.rates})
        self.specs = [*plan.players.values(), *filter(None, [plan.captain])]
        states = (it for entry in plan.entries.values() for it in entry.playbook.working.values())
        has_scripts = any(state.runs_script for state in states)
        wholes = (it for entry in plan.entries.values() for it in entry.playbook.states.values())
        self._has_worktrees = any(isinstance(it, EachState) and it.worktree for it in wholes)
        self.uses_workspace = (
            has_scripts or self._has_worktrees or agent_setup.touches_files(self.specs)
        )
        self._driver = Driver(
            "playcall", "json-stream", "code", self.capabilities(), ("approvals", "calls")
        )

    def obstacles(self) -> Iterable[str]:
        return agent_setup.obstacles_of(self.specs, self.setup.lab, self._plan.rates)

    def sources(self) -> Iterable[Path | str]:
        # What was read from the files, so that a comment or a notification changes nothing.
        folder = self.setup.lab.path(self.setup.entry.config or ".").parent
        for entry in self._plan.entries.values():
            cast = {role: player.id for role, player in entry.roles.items()}
            yield entry.reference or repr(Converter().unstructure(entry.playbook))
            yield repr((cast, entry.options))
            yield from (repr(Converter().unstructure(it.agent)) for it in entry.roles.values())
        yield repr(Converter().unstructure(self._plan.captain))
        yield from agent_setup.programs_of(self.specs, folder)

    async def run(self, input: ActorInput) -> ActorResult:
        prompt = input.prompt()
        if self._plan.rates:
            input = attrs.evolve(input, budget=attrs.evolve(input.budget, rates=self._plan.rates))
        work = functools.partial(self._work, prompt)
        return await record(input, self._driver, work, prompt=prompt)

    async def _work(self, prompt: str, recorder: Recorder) -> Ending:
        input, observer = recorder.input, _RecordingObserver(recorder)
        settings = host.Settings(
            observer=observer,
            approve=observer.approve,
            ask_always=input.approval is not None,
            make_agent=functools.partial(_AgentWithHiddenPaths, input.hidden)
            if input.hidden
            else make_agent,
        )
        if self._plan.cwd != input.cwd:  # Participants that need no workspace share a folder.
            self._plan = attrs.evolve(self._plan, cwd=input.cwd)
        async with host.open_run(self._plan, settings, session_id=input.folder) as run:
            try:
                report = await run.start(prompt)
            except GitError as error:
                if observer.has_worked:  # An agent may have broken the repository.
                    raise
                return excluded("setup", str(error))
            finally:
                if self._has_worktrees:
                    await _remove_worktrees(input.cwd, run.session_id)
        recorder.final_message = observer.last_reply
        # Where `on_error` leads, a failure final or a question, was not the agents' doing either.
        if report.status != "succeeded" and observer.unanswered:
            return ending_of(observer.unanswered.popitem()[1])
        return _ending(report)


async def _remove_worktrees(cwd: Path, session_id: str) -> None:
    """With no sandbox they are outside the workspace, and would outlast their repository."""
    if LOCAL_GIT.local:
        with contextlib.suppress(GitError, OSError), clock.move_on_after(_CLEAN_UP, shield=True):
            ours = await Checkouts.of(LOCAL_GIT, str(cwd), session_id)
            for checkout in await ours.every():
                await ours.remove(checkout)
            await trio.Path(ours.folder("any")).parent.rmdir()


class _AgentWithHiddenPaths:
    """An agent that is kept from the hidden paths in every turn."""

    def __init__(self, hidden: tuple[Path, ...], spec: AgentSpec) -> None:
        self._hidden, self._agent = hidden, make_agent(spec)
        self.conversational = self._agent.conversational

    async def run(self, turn: Turn) -> Reply:
        return await self._agent.run(attrs.evolve(turn, hidden=self._hidden))


class _RecordingObserver(CallObserver):
    def __init__(self, recorder: Recorder) -> None:
        self.last_reply = ""
        self.unanswered: dict[object, Reply] = {}
        """By step, the calls that a provider failed, unless a later try got through."""
        self._recorder = recorder
        self.has_worked = False

    async def notice(self, message: str, data: JsonObject | None) -> None:
        if data and isinstance(seconds := data.get("retryAfter"), float):
            note_wait(self._recorder, seconds)

    async def call_started(self, call: host.AgentCall) -> None:
        if ending := self._recorder.account.refusal():
            self._recorder.end(ending)
        self._recorder.count("calls")
        self._recorder.account.open(call.number, call.agent.model)

    async def item(self, call: host.AgentCall, item: Item) -> None:
        await self._recorder.on_item(item, f"{call.number}.", call.role or call.kind)

    async def usage(self, call: host.AgentCall, usage: Usage) -> None:
        self._recorder.use_or_end(usage, call.number)

    async def call_finished(self, call: host.AgentCall, reply: Reply, spend: Spend) -> None:
        self._recorder.use_or_end(reply.usage, call.number, final=reply.status == "ok")
        step = call.kind, call.identity and call.identity.playbook_id, call.state_id, call.address
        # An earlier step may have removed or locked the folders that an agent needs to start.
        if is_provider_failure(reply) and not (reply.cause == "agent_missing" and self.has_worked):
            self.unanswered[step] = reply
        elif reply.status != "aborted":
            self.unanswered.pop(step, None)
        self.has_worked |= reply.cause != "agent_missing"
        if call.kind != "judge":
            self.last_reply = reply.text or ""

    async def script_finished(self, request: ScriptRequest, result: ScriptResult) -> None:
        self.has_worked = True
        name, title = self._recorder.next_id("command"), f"{current_call().key}: {request.command}"
        self._recorder.put(script_item(name, title, request, result))

    async def approve(self, call: host.AgentCall, request: ApprovalRequest) -> Decision:
        return await self._recorder.approve(request, f"{call.number}.{request.id}")


def _ending(report: host.Report) -> Ending:
    said = report.result and report.result.state_description
    match report.status:
        case "succeeded":
            return Ending("turn_completed", said or "The playbook succeeded.")
        case "ended":
            return Ending("step_failed", said or "The playbook ended in failure.")
        case "waiting":
            questions = " ".join(pending.question for pending in report.pending_questions)
            return Ending("blocked_approval", f"The playbook asks the Boss: {questions}")
    cause = f"{report.error.name}: {report.error.message}" if report.error else report.status
    return Ending("actor_error", f"The playbook failed. {cause}")


def _prepare(setup: Setup) -> host.Plan:
    setup.takes_only("playbook", "config", "options")
    lab, entry = setup.lab, setup.entry
    if entry.playbook is None:
        raise ValidationError([Fault(("playbook",), "is missing", "name a file or a built-in")])
    config = host.Config()
    if entry.config:
        # Never the user's own config: a lab must mean the same on every machine.
        path = lab.path(entry.config)
        config = host.load_config(path)
        players = {
            name: agent_setup.anchored(it, path.parent) for name, it in config.players.items()
        }
        captain = config.captain and agent_setup.anchored(config.captain, path.parent)
        document = config.document
        config = attrs.evolve(config, players=players, captain=captain)
        object.__setattr__(config, "document", document)
    known = entry.playbook in host.playbook_ids(config)
    playbook = entry.playbook if known else lab.path(entry.playbook)
    plan = host.prepare(playbook, config, options=entry.options, cwd=lab.folder, check_agents=False)
    if not plan.playbook.input:
        fault = Fault(("playbook",), "has no `input`, so it would never see its goal")
        raise ValidationError([fault])
    return with_functions(plan, None, check=True)
