"""A bare session in a real repository, whose agents are lines of shell."""

import subprocess

import trio

import playcall
from playcall.testing import ScriptedPorts, check_trace, replay
from tests.host.support import asks, marked
from tests.runtime.kit import book
from tests.support.real_agents import GIT_CONFIG, git, repository

COMMIT = book(
    """
    work:
      role: coder
      prompt: "Do {{ task }}"
      changes: commit
      commits: made
      outcomes: {done: {next: end}, needless: {changes: none, next: end}}
    end: {final: success, output: "{{ made }}"}
    """,
    adjudicate="marker",
)
NONE = book("work: {role: coder, prompt: Look, changes: none, next: end}", adjudicate="marker")

FIX = "echo fixed >> app.py"
COMMITS_FIX = f"{FIX} && git commit -qm Fix app.py"
ASKS = asks("Which one?")
APP = "first\nsecond\nthird\n"


class Repo:
    """It has two commits, and the files app.py and lib.py."""

    def __init__(self, folder, home):
        (home / ".gitconfig").write_text(GIT_CONFIG)
        self.path = repository(folder)
        (folder / "app.py").write_text(APP)
        self.sh("echo lib > lib.py && git add . && git commit -qm Earlier")

    def sh(self, line):
        subprocess.run(line, shell=True, cwd=self.path, check=True)

    def git(self, *arguments):
        return git(self.path, *arguments)

    def id(self, name="HEAD"):
        return self.git("rev-parse", name)

    def does(self, line=":", reply=marked("done")):  # noqa: B008
        """An entry for ``ScriptedPorts``."""

        async def work(call):
            await trio.run_process(line, shell=True, cwd=self.path)
            return reply

        return work

    def ports(self, *turns):
        """The coder takes these turns, and after them only says that it is done."""
        entries = [self.does(it) if isinstance(it, str) else it for it in turns]
        return ScriptedPorts({"coder": [*entries, marked("done")]})

    def open(self, playbook, ports, **more):
        return playcall.open_session(playbook, ports, **{"cwd": self.path} | more)

    async def run(self, playbook, *turns, task="it", **more):
        """Return the result and the ports of a run, whose trace must be sound and must replay."""
        ports = self.ports(*turns)
        async with self.open(playbook, ports, **more) as session:
            result = await session.handle_boss_input(task)
        check_trace(ports.trace)
        replay(playbook, ports.trace)
        return result, ports


def left_uncommitted(folder, home):
    """The worktree of the stored sessions: no commit, the user's mine.txt, the coder's fix.txt."""
    (home / ".gitconfig").write_text(GIT_CONFIG)
    folder.mkdir()
    git(folder, "init", "-b", "main")
    for name in "mine", "fix":
        (folder / f"{name}.txt").write_text(f"{name}\n")
    return folder
