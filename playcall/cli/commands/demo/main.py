"""The demo, from making its repository to the command that repeats it with real agents."""

import os
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

from rich.text import Text

from playcall.agents.spec import AgentSpec
from playcall.cli.commands.demo import repository
from playcall.cli.commands.installed import coder_and_reviewer, installed_agents
from playcall.cli.signals import catch_signals
from playcall.cli.terminal import output, status
from playcall.cli.terminal.output import say
from playcall.cli.terminal.progress import Progress
from playcall.cli.trace_file import TraceFile
from playcall.host import Notifications, Plan, Report, open_run, prepare
from playcall.machine.load import load
from playcall.supervision.abort import Abort

TASK = "Make median() right for lists of even length"

_HERE = Path(__file__).parent


async def run_demo() -> int:
    with catch_signals() as signals:
        folder = Path(tempfile.mkdtemp(prefix="playcall-demo-"))
        try:
            plan = _set_up(folder)
        except BaseException:
            shutil.rmtree(folder)
            raise
        say(Text("playcall demo", "bold"))
        say(Text("The coder and the reviewer are stand-ins: no model is called.", "yellow"))
        say(Text("The repository, the commits, the test runs and the trace are real.", "dim"))
        _print_title(f"1. One change: {TASK}")
        report = await _run(plan, TASK, folder / "trace.jsonl", signals.abort)
        if report.status == "succeeded":
            _print_title("2. Three at once, a worktree each, landed behind the tests")
            extended = shutil.copytree(plan.cwd, folder / "extended")
            plan = _plan(folder / "extend.yaml", extended)
            report = await _run(plan, "", folder / "extend.jsonl", signals.abort)
        if report.status == "succeeded":
            _print_next_steps(folder)
        else:
            output.note(f"The demo did not finish ({report.status}). Its files are in {folder}.")
        return signals.exit_code(status.exit_code(report))


def _set_up(folder: Path) -> Plan:
    repository.ignore_git_settings()
    os.environ["XDG_STATE_HOME"] = str(folder / "state")  # Where worktrees are made.
    repository.create(folder / "yours")
    return _plan(folder / "fix.yaml", repository.create(folder / "fixed"))


def _plan(file: Path, cwd: Path) -> Plan:
    """Copy one of the demo's playbooks to ``file``, and give its roles to the stand-ins."""
    playbook = (_HERE / file.name).read_text(encoding="utf-8")
    if shutil.which("python3") is None:
        playbook = playbook.replace("python3", f"env {shlex.quote(sys.executable)}")
    file.write_text(playbook, encoding="utf-8")
    program = sys.executable, "-I", "-S", "-B", str(_HERE / "stand_in.py")
    players = {
        role: AgentSpec("command", model="stand-in", command=(*program, role))
        for role in load(file).roles
    }
    return prepare(file, players=players, cwd=cwd)


async def _run(plan: Plan, task: str, trace: Path, abort: Abort) -> Report:
    """Run it and, if it succeeds, list its commits."""
    start, progress = (
        repository.git(plan.cwd, "rev-parse", "HEAD").strip(),
        Progress(Notifications()),
    )
    with TraceFile(trace, None) as progress.trace:
        async with open_run(plan, progress.settings()) as run:
            progress.trace.begin()
            with progress.following(run):
                report = await run.start(task, abort=abort)
    output.note()
    if report.status == "succeeded":
        say(Text(status.describe(report, plan), "bold green"))
        log = repository.git(plan.cwd, "log", "--reverse", "--format=%h %s", f"{start}..")
        for line in log.splitlines():
            commit, _, subject = line.partition(" ")
            say(Text.assemble("  ", (commit, "yellow"), f" {subject}"))
    return report


def _print_title(title: str) -> None:
    say()
    say(Text(title, "bold"))


def _print_next_steps(folder: Path) -> None:
    say()
    say(Text(f"See the playbooks, the repositories and trace.jsonl in {folder}", "dim"))
    say()
    agents = installed_agents()
    coder, reviewer = coder_and_reviewer(agents or ["claude", "codex"])
    condition = "" if agents else ", once Claude Code and Codex are installed"
    say(Text(f"The first one with your own agents{condition}:", "bold"))
    lines = (
        output.command_line("run", folder / "fix.yaml"),
        shlex.quote(TASK),
        shlex.join(["--cwd", str(folder / "yours")]),
        f"--player coder={coder} --player reviewer={reviewer}",
    )
    say(Text("  " + " \\\n    ".join(lines), "cyan"))
