"""A fan-out whose items and whose mender are lines of shell, in a real repository."""

import json

import trio

import playcall
from playcall.testing import ScriptedPorts, check_trace, replay
from tests.runtime.kit import book

CHECK = "! grep -q red *.py"
RESOLVES = "sed -i.bak '/^[<=>]/d' app.py && rm app.py.bak && git commit -qam Resolve"


def fan_out(*lines, check=CHECK, land=(), **keys):
    land = land if land is None else {"check": check, "role": "coder", **dict(land)}
    work = {"each": lines, "run": 'eval "$LINE"', "env": {"LINE": "{{ item }}"}, "worktree": True}
    work |= {"land": land, "join": "settled", "into": "results", "next": "end"} | keys
    work = {key: it for key, it in work.items() if it is not None}
    end = '{final: success, output: "{{ results }}"}'
    return book(f"work: {json.dumps(work)}\nend: {end}", roles=["coder"] if land else [])


def mender(*lines):
    """Ports whose coder runs these lines in turn, wherever it is called."""

    def does(line):
        async def work(call):
            await trio.run_process(line, shell=True, cwd=playcall.current_call().cwd)
            return "Mended."

        return work

    return ScriptedPorts({"coder": [does(line) for line in lines or [":"]]})


def after(name):
    """A line that waits until the repository's own checkout has this file."""
    return f'until [ -e "$(git rev-parse --git-common-dir)/../{name}" ]; do sleep 0.05; done'


def before(count):
    """A line that waits until so many items have their worktrees."""
    return f"until [ $(git worktree list | wc -l) -gt {count} ]; do sleep 0.05; done"


async def run(repo, playbook, ports=None, **more):
    ports = ports or mender()
    async with repo.open(playbook, ports, **more) as session:
        result = await session.handle_boss_input("go")
    check_trace(ports.trace)
    replay(playbook, ports.trace)
    assert result.success, result.error
    return result.output


async def resume(session):
    await session.apply(session.describe().actions[0].id, str(trio.current_time()))
    return session.result


def statuses(results):
    return [it["status"] for it in results]


def leftovers(repo):
    """The numbers of worktrees and of branches that playcall has left."""
    branches = repo.git("branch", "--list", "playcall/*").splitlines()
    return len(repo.git("worktree", "list").splitlines()) - 1, len(branches)


def landings(repo, branch="main"):
    """The indexes of the items that have landed, in order."""
    trailers = repo.git("log", "--reverse", "--format=%(trailers:key=Playcall-Item)", branch)
    return [int(line.rpartition("-")[2]) for line in trailers.splitlines() if line]
