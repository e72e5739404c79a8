"""The checks that ``doctor`` makes."""

import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal

import attrs
import trio
from rich.text import Text

from playcall.agents.claude.sandbox import why_unavailable
from playcall.agents.contract import Turn
from playcall.agents.registry import make_agent, readiness
from playcall.agents.spec import AgentSpec
from playcall.cli.commands.installed import installed_agents, no_agent_installed
from playcall.cli.commands.store import open_user_store
from playcall.cli.flags import ConfigFlags
from playcall.cli.terminal.output import plain
from playcall.files import ValidationError
from playcall.host.planning.config import CAPTAIN, Config, default_config_path
from playcall.host.planning.library import playbook_ids
from playcall.host.planning.prepare import prepare
from playcall.ports.errors import StoreError
from playcall.supervision import clock

CALL_TIMEOUT = 90

_MARKS = {"ok": ("✓", "green"), "warning": ("!", "yellow"), "fault": ("✗", "red")}


@attrs.frozen
class Finding:
    """A ``fault`` stops what is configured from running. A ``warning`` stops only some work."""

    level: Literal["ok", "warning", "fault"]
    subject: str
    detail: str

    def line(self) -> Text:
        detail = plain(self.detail).replace("\n", "\n    ")
        return Text.assemble(_MARKS[self.level], (f" {plain(self.subject)}: ", "bold"), detail)


async def diagnose(files: ConfigFlags, *, call: bool) -> list[Finding]:
    findings = [await _git(), await _store()]
    try:
        config = files.load()
    except ValidationError as error:
        return [*findings, *(Finding("fault", "config", str(fault)) for fault in error.faults)]
    path = files.config or default_config_path()
    if not path.exists() and not files.overlays:
        missing = f"there is none at {path}; run `playcall init`"
        return [*findings, _installed(), Finding("fault", "config", missing)]
    findings.append(Finding("ok", "config", str(path)))
    agents = {**({CAPTAIN: config.captain} if config.captain else {}), **config.players}
    findings += [await _agent(name, spec, call=call) for name, spec in agents.items()]
    return [*findings, *await _claude_sandbox(agents.values()), *_playbooks(config)]


async def _git() -> Finding:
    if (git := shutil.which("git")) is None:
        return Finding("warning", "git", "the demo and the built-in playbooks need it; install it")
    asked = await trio.run_process(
        [git, "var", "GIT_COMMITTER_IDENT"], capture_stdout=True, capture_stderr=True, check=False
    )
    if asked.returncode:
        fix = "run `git config --global user.name NAME`, and the same for user.email"
        return Finding("warning", "git", f"it has no identity, so agents cannot commit; {fix}")
    return Finding("ok", "git", git)


async def _store() -> Finding:
    try:
        async with open_user_store() as store:
            await store.sessions(limit=1)
    except StoreError as error:
        return Finding("fault", "sessions", str(error))
    return Finding("ok", "sessions", str(store.path))


def _installed() -> Finding:
    if agents := installed_agents():
        return Finding("ok", "agents", ", ".join(agents))
    return Finding("fault", "agents", no_agent_installed())


async def _agent(name: str, spec: AgentSpec, *, call: bool) -> Finding:
    if problem := readiness(spec):
        return Finding("fault", name, problem)
    if not call:
        return Finding("ok", name, f"{spec} is there (--call tests that it answers)")
    with tempfile.TemporaryDirectory() as empty, clock.move_on_after(CALL_TIMEOUT):
        turn = Turn(prompt="Reply with the one word: ready", cwd=Path(empty), tools=False)
        reply = await make_agent(spec).run(turn)
        if reply.status == "ok":
            return Finding("ok", name, f"{spec} answers")
        return Finding("fault", name, reply.error or f"{spec} gave no answer")
    return Finding("fault", name, f"{spec} gave no answer in {CALL_TIMEOUT} seconds")


async def _claude_sandbox(agents: Iterable[AgentSpec]) -> list[Finding]:
    claude = next((spec for spec in agents if spec.adapter == "claude"), None)
    if claude is None:
        return []
    if fix := await why_unavailable(claude):
        loss = "it cannot run, so tests and builds need your leave"
        return [Finding("warning", "Claude Code's sandbox", f"{loss}; {fix}")]
    return [Finding("ok", "Claude Code's sandbox", "tests and builds can run in it unasked")]


def _playbooks(config: Config) -> Iterator[Finding]:
    for name in playbook_ids(config):
        try:
            plan = prepare(name, config, check_agents=False)
        except ValidationError as error:
            level: Literal["fault", "warning"] = "fault" if name in config.playbooks else "warning"
            yield from (Finding(level, f"playbook {name}", str(fault)) for fault in error.faults)
        else:
            roles = plan.entries[name].roles
            players = ", ".join(f"{role}={player.agent}" for role, player in roles.items())
            yield Finding("ok", f"playbook {name}", players or "needs no player")
