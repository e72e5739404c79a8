"""An abort or a kill at every point of a landing must end just as a run with neither does."""

import collections
import contextlib
import os
import re

import pytest
import trio

import playcall
from playcall.git import GitRunner
from playcall.testing import MemoryStore, check_trace
from tests.git.fan_outs import RESOLVES, fan_out, landings, leftovers, mender, run, statuses
from tests.git.support import APP, Repo
from tests.support.processes import running_in

# The item commits on the branch too, as a user might, so that its own work conflicts.
HOME = '"$(git rev-parse --git-common-dir)/.."'
ITEM = (
    f"echo b >> app.py; echo red > b.py; cd {HOME}; "
    "echo a >> app.py; touch a.py; git add a.py; git commit -qm User app.py a.py"
)
MEND = f"if grep -q '<<<' app.py; then {RESOLVES}; else echo green > b.py; fi"
IDENTITY = playcall.Identity("twin", "book")


class Killed(BaseException):
    pass


class Injector(GitRunner):
    """Strikes once at each point: before each command that writes, and before each checkpoint.

    The session goes on after every strike, so its recoveries are struck too.
    """

    def __init__(self, how):
        self.how, self.struck, self.store = how, set(), MemoryStore()
        self.has_worked = False

    def begin(self):
        self.seen, self.dead, self.abort = collections.Counter(), False, playcall.Abort()

    def reach(self, what):
        self.seen[what] += 1
        point = what, self.seen[what], len(self.ports.calls)
        if not (self.dead or self.abort.aborted or point in self.struck):
            self.struck.add(point)
            self.dead = self.how == "kill"
            self.abort.abort()
        if self.dead:
            raise Killed

    async def run(self, command):
        if self.dead or command.argv[0] == "sh" or "gc.auto=0" in command.argv:
            self.reach(re.sub(r"[0-9a-f]{40}", "", f"{command.cwd} {command.argv}"))
        return await super().run(command)

    async def save(self, checkpoint):
        entries = b"".join(filter(None, checkpoint.entries.values()))
        notes = re.search(rb'"notes":{.*?}', entries)
        # A script whose end was not stored does run again, so that checkpoint is spared.
        if self.dead or (notes and self.has_worked):
            self.reach(notes and re.sub(rb"[0-9a-f]{40}", b"", notes[0]))
        self.has_worked |= b'"finished":' in entries
        await self.store.save(checkpoint)

    async def load(self, session_id):
        return await self.store.load(session_id)


def outcome(repo, results):
    tree, subjects = repo.id("main^{tree}"), repo.git("log", "--format=%s")
    assert results[0]["commit"] == repo.id()
    return statuses(results), tree, subjects, repo.git("status", "--short"), leftovers(repo)


@pytest.mark.parametrize("how", ["abort", "kill"])
async def test_a_fault_at_any_point_lands_the_same_work_once(how, repo, tmp_path, home):
    playbook, steady = fan_out(ITEM, join="all"), Repo(tmp_path / "steady", home)
    for twin in repo, steady:
        twin.sh("echo mine >> lib.py")
    expected = outcome(steady, await run(steady, playbook, mender(MEND)))

    injector = Injector(how)
    injector.ports = ports = mender(MEND)
    more = {"store": injector, "git": injector, "identity": IDENTITY}
    for attempt in range(400):
        injector.begin()
        with contextlib.suppress(Killed):
            async with repo.open(playbook, ports, **more) as session:
                with contextlib.suppress(playcall.Aborted):
                    if session.result.outcome == "failed":
                        action = session.describe().actions[0].id
                        await session.apply(action, str(attempt), abort=injector.abort)
                    elif not session.result.success:
                        await session.handle_boss_input("go", abort=injector.abort)
                result = session.result
                session.park()
            if result.success and not injector.dead:
                break
            assert injector.dead or result.error.name in ("Aborted", "Interrupted")
        assert not running_in(home)
        assert repo.git("log", "-Gred|<<<", "main") == ""
    assert outcome(repo, result.output) == expected
    assert (landings(repo), len(ports.calls), attempt > 40) == ([0], 2, True)
    check_trace(injector.store.trace)


class DiesInMidMerge(GitRunner):
    """A kill leaves some of a merge's files written, and the branch where it was."""

    def __init__(self, repo, left):
        self.repo, self.left = repo, left

    async def run(self, command):
        if "--ff-only" in command.argv:
            await trio.run_process(
                self.left, shell=True, cwd=command.cwd, env=os.environ | {"NEW": command.argv[-1]}
            )
            raise Killed
        return await super().run(command)


@pytest.mark.parametrize(
    "left", ["git read-tree -mu HEAD $NEW", "rm app.py; git show $NEW:new.py > new.py; : > new2.py"]
)
async def test_a_move_that_was_cut_short_is_undone_by_the_next_landing(repo, left):
    repo.sh("echo mine >> lib.py")
    playbook = fan_out("echo x | tee -a app.py new.py new2.py")
    with pytest.raises(Killed):
        await run(repo, playbook, git=DiesInMidMerge(repo, left))

    assert statuses(await run(repo, fan_out("echo y >> app.py"))) == ["succeeded"]
    assert (repo.path / "app.py").read_text() == f"{APP}y\n"
    assert repo.git("status", "--short") == "M lib.py"
