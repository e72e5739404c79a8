"""The demo, from making its repository to the command that repeats it with real agents."""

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
        say(Text.assemble(("playcall demo", "bold"), f": {TASK}"))
        say(Text("The coder and the reviewer are stand-ins: no model is called.", "yellow"))
        say(Text("The repository, the commits, the test runs and the trace are real.", "dim"))
        output.note()
        report = await _run(plan, folder, signals.abort)
        output.note()
        if report.status == "succeeded":
            _print_result(report, plan, folder)
        else:
            output.note(f"The demo did not finish ({report.status}). Its files are in {folder}.")
        return signals.exit_code(status.exit_code(report))


def _set_up(folder: Path) -> Plan:
    repository.ignore_git_settings()
    playbook = (_HERE / "fix.yaml").read_text(encoding="utf-8")
    if shutil.which("python3") is None:
        playbook = playbook.replace("python3", f"env {shlex.quote(sys.executable)}")
    (folder / "fix.yaml").write_text(playbook, encoding="utf-8")
    program = sys.executable, "-I", "-S", "-B", str(_HERE / "stand_in.py")
    players = {
        role: AgentSpec("command", model="stand-in", command=(*program, role))
        for role in ("coder", "reviewer")
    }
    repository.create(folder / "yours")
    return prepare(folder / "fix.yaml", players=players, cwd=repository.create(folder / "fixed"))


async def _run(plan: Plan, folder: Path, abort: Abort) -> Report:
    progress = Progress(Notifications())
    with TraceFile(folder / "trace.jsonl", None) as progress.trace:
        async with open_run(plan, progress.settings()) as run:
            progress.trace.begin()
            with progress.following(run):
                return await run.start(TASK, abort=abort)


def _print_result(report: Report, plan: Plan, folder: Path) -> None:
    say(Text(status.describe(report, plan), "bold green"))
    for line in repository.git(plan.cwd, "log", "--reverse", "--format=%h %s").splitlines()[1:]:
        commit, _, subject = line.partition(" ")
        say(Text.assemble("  ", (commit, "yellow"), f" {subject}"))
    say(Text(f"  See fix.yaml, fixed/ and trace.jsonl in {folder}", "dim"))
    say()
    agents = installed_agents()
    coder, reviewer = coder_and_reviewer(agents or ["claude", "codex"])
    condition = "" if agents else ", once Claude Code and Codex are installed"
    say(Text(f"The same with your own agents{condition}:", "bold"))
    lines = (
        output.command_line("run", folder / "fix.yaml"),
        shlex.quote(TASK),
        shlex.join(["--cwd", str(folder / "yours")]),
        f"--player coder={coder} --player reviewer={reviewer}",
    )
    say(Text("  " + " \\\n    ".join(lines), "cyan"))
