"""``compile``: an agent drafts a playbook, and the checker's faults go back to it."""

import json
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

import attrs

from playcall._wording import visible
from playcall.actors.judging import marker
from playcall.actors.judging.json_answer import NoAnswerFound
from playcall.actors.judging.reasoning import without_reasoning
from playcall.agents.contract import Agent, Reply, Turn
from playcall.agents.registry import make_agent
from playcall.agents.spec import AgentSpec
from playcall.cli.signals import catch_signals
from playcall.cli.terminal import output, status
from playcall.cli.terminal.progress import Progress
from playcall.files import ValidationError, read_text
from playcall.host import Config, Report, open_run, prepare
from playcall.host.planning.library import BUILTINS
from playcall.host.planning.prepare import survey
from playcall.machine.graph import mermaid
from playcall.machine.playbook import Playbook
from playcall.machine.states import ScriptState
from playcall.ports.errors import PlaycallError
from playcall.ports.results import ScriptRequest, ScriptResult
from playcall.ports.wire import JsonObject, to_json

PLAYBOOK = BUILTINS / "tools/compile.yaml"

# The checker says whether a reply is a draft, so a real judge's call would be wasted.
_DRAFTED = json.dumps({"guard": "drafted"})
_JUDGE = AgentSpec("scripted", replies=(_DRAFTED,))

# Only at the margin: a fence that is indented belongs to a prompt in the playbook.
_FENCED = re.compile(r"^(`{3,}+)[^\n]*+\n(.*?)(?:(^\1[ \t]*$)|\Z)", re.MULTILINE | re.DOTALL)
_STATES = re.compile(r"""\bstates["']?:""")


@attrs.frozen
class _Author:
    """An agent with no tools, so that it can neither run nor overwrite anything."""

    agent: Agent

    @property
    def conversational(self) -> bool:
        return self.agent.conversational

    async def run(self, turn: Turn) -> Reply:
        reply = await self.agent.run(attrs.evolve(turn, tools=False))
        if not reply.text or reply.text.isspace():
            return reply
        text, claim = marker.split(reply.text)
        if claim and claim.get("question"):
            return reply
        marked = f"{text}\n{marker.MARKER} {_DRAFTED}"
        return attrs.evolve(reply, text=marked if marker.split(marked)[1] else text or reply.text)


@attrs.define(kw_only=True)
class Compilation:
    """One ``compile`` command: it runs the drafting playbook, and writes the accepted draft."""

    source: Path
    target: Path
    config: Config
    force: bool
    _draft: str = attrs.field(default="", init=False)
    _playbook: Playbook | None = attrs.field(default=None, init=False)

    async def run(
        self, agent: str | None, rounds: int, max_usd: float | None, as_json: bool
    ) -> int:
        prose = self._read()
        name = re.sub(r"[^A-Za-z0-9_.-]+", "-", self.target.stem).strip("-.") or "workflow"
        players = self.config.players
        author = agent or players.get("author") or self.config.captain
        if not (author := author or next(iter(players.values()), None)):
            raise PlaycallError("no agent is set up: pass --agent AGENT, or run `playcall init`")
        plan = prepare(
            PLAYBOOK,
            self.config,
            players={"author": author},
            captain=_JUDGE,
            options={"name": name, "rounds": rounds},
        )
        progress = Progress(self.config.notifications)
        settings = attrs.evolve(
            progress.settings(max_usd),
            run_script=self._check,
            make_agent=lambda spec: (
                make_agent(spec) if spec == _JUDGE else _Author(make_agent(spec))
            ),
        )
        with catch_signals(progress.stopping) as signals:
            async with open_run(plan, settings) as run:
                with progress.following(run):
                    report = await run.start(prose, abort=signals.abort)
            output.note(str(report.spend))
            return signals.exit_code(self._conclude(report, as_json))

    def _read(self) -> str:
        """Return the prose, once it is clear that there will be a place for the result."""
        if not (prose := read_text(self.source).strip()):
            raise PlaycallError(f"{self.source} is blank; describe the workflow in it")
        if self.target.is_dir() or (self.target.exists() and self.target.samefile(self.source)):
            raise PlaycallError(f"{self.target} cannot take the playbook; name a file with --out")
        if (self.target.exists() or self.target.is_symlink()) and not self.force:
            raise PlaycallError(f"{self.target} exists; pass --force to replace it, or --out FILE")
        self.target.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=self.target.parent).close()
        return prose

    async def _check(self, request: ScriptRequest) -> ScriptResult:
        try:
            self._draft = _unfenced(request.env["DRAFT"])
        except NoAnswerFound as error:
            self._draft = request.env["DRAFT"]
            return ScriptResult(1, f"the reply {error}")
        # Beside the target, a draft finds the playbooks that it will call from there.
        with tempfile.NamedTemporaryFile(dir=self.target.parent, prefix=".") as file:
            file.write(self._draft.encode())
            file.flush()
            try:
                self._playbook = survey(Path(file.name), self.config).playbook
            except ValidationError as error:
                faults = [
                    attrs.evolve(fault, file=self.target.name)
                    if Path(fault.file or "").name == Path(file.name).name
                    else fault
                    for fault in error.faults
                ]
                return ScriptResult(1, str(ValidationError(faults)))
        return ScriptResult(0)

    def _conclude(self, report: Report, as_json: bool) -> int:
        facts: JsonObject = {"spend": to_json(report.spend)}
        if report.status != "succeeded" or self._playbook is None:
            return self._give_up(_why(report), facts, as_json)
        try:
            with self.target.open("w" if self.force else "x", encoding="utf-8") as file:
                file.write(self._draft)
        except OSError as error:
            return self._give_up(f"{self.target}: {error.strerror}", facts, as_json)
        scripts = {
            name: state
            for name, state in self._playbook.working.items()
            if isinstance(state, ScriptState)
        }
        if as_json:
            facts |= {"file": str(self.target), "graph": mermaid(self._playbook)}
            commands = [
                {"stateId": name, "run": it.run, "env": dict(it.env)}
                | ({} if it.stdin is None else {"stdin": it.stdin})
                for name, it in scripts.items()
            ]
            output.print_json(facts | {"playbookId": self._playbook.id, "commands": commands})
        else:
            output.say(mermaid(self._playbook))
            output.say("\n".join(_commands(scripts)))
            output.say(f"\nWrote {self.target}. Read it, then try it with no agent:")
            output.say(f"  {output.command_line('run', self.target, '--dry-run')}")
        return output.OK

    def _give_up(self, why: str, facts: JsonObject, as_json: bool) -> int:
        """The last draft was paid for, so it is printed."""
        message = f"no playbook was written: {why}"
        output.print_error("NotCompiled", message, as_json=as_json, draft=self._draft, **facts)
        if self._draft and not as_json:
            output.say(self._draft.rstrip())
        return output.FAILED


def _unfenced(reply: str) -> str:
    """The playbook in a reply: its one fenced block that has states, or else all of it."""
    reply = reply.replace("\r\n", "\n")
    # A tag in one of the playbook's own prompts is indented, and must stay where it is.
    margin = "\n".join(line for line in reply.split("\n") if not line.startswith(" "))
    if without_reasoning(margin) != margin:
        if (answer := without_reasoning(reply)) is None:
            raise NoAnswerFound("has no playbook that stands apart from its reasoning")
        reply = answer
    blocks = [match for match in _FENCED.finditer(reply) if _STATES.search(match[2])]
    if len({block[2] for block in blocks}) > 1:
        raise NoAnswerFound("holds several different playbooks, where one is wanted")
    if blocks and not blocks[-1][3]:
        raise NoAnswerFound("ends inside its code block, so the playbook may be cut short")
    return blocks[0][2] if blocks else reply.strip() + "\n"


def _why(report: Report) -> str:
    if questions := report.pending_questions:
        return f"answer this in the prose, and compile it again\n  {status.asking(questions[0])}"
    if report.result and report.result.outcome == "terminal":
        return f"the last draft still has faults\n{report.result.output}"
    return report.error.message if report.error else report.status


def _commands(scripts: dict[str, ScriptState]) -> Iterator[str]:
    yield "It runs these shell commands:" if scripts else "It runs no shell command."
    for name, state in scripts.items():
        yield f"  {output.one_line(name)}"
        text = output.script_text(state.run, state.env, state.stdin)
        yield from (f"    │ {line}" for line in visible(text).rstrip().split("\n"))
