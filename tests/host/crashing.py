"""Run as a program: takes a session to its end, breaking it once at each of its writes in turn.

Each attempt is a fork, which spares the imports. The outcomes are printed as JSON.
"""

import itertools
import json
import os
import signal
import sys
from pathlib import Path

import trio

from playcall.agents.contract import Reply, Usage
from playcall.agents.spec import AgentSpec
from playcall.host import (
    RetryNeeded,
    Settings,
    list_sessions,
    open_run,
    open_store,
    prepare,
    reopen_run,
)
from playcall.ports.errors import StoreError
from tests.host.support import asks, assert_whole, marked, write

OUTER = """
    roles: [coder, helper]
    input: task
    adjudicate: marker
    start: first
    states:
      first: {run: echo first >> effects, next: both}
      both:
        parallel:
          left: {role: helper, prompt: left}
          right: {run: echo right >> effects, idempotent: true}
        next: nested
      nested: {call: middle, into: inner, next: last}
      last: {role: coder, prompt: last, next: done}
      done: {final: success, output: "{{ inner }}"}
"""
MIDDLE = """
    input: task
    start: quick
    states:
      quick: {call: plain, next: slow}
      slow: {call: asking, into: inner, next: done}
      done: {final: success, output: "{{ inner }}"}
"""
LEAF = """
    roles: [coder]
    input: task
    adjudicate: marker
    start: NAME
    states:
      NAME: {role: coder, prompt: NAME, next: done}
      done: {final: success, output: "{{ task }}"}
"""


class Worker:
    """Notes each piece of work, and the conversation that it was done in."""

    conversational = True

    def __init__(self, spec):
        pass

    async def run(self, turn):
        await trio.lowlevel.checkpoint()
        step = turn.prompt.split()[0].replace("Continue", "answered")
        with (turn.cwd / "effects").open("a") as effects:
            effects.write(f"{step}<{turn.resume}\n")
        text = asks("Which?") if step == "asking" else marked("done")
        return Reply("ok", text, step, Usage(1, 1, cost_usd=1.0))


def break_store(store, how, at):
    writes = itertools.count(1)

    def broken(write):
        async def attempt(*arguments, **keys):
            number = next(writes)
            if how == "full" and number >= at:
                raise StoreError("the disk is full")
            if how == "before" and number == at:
                os.kill(os.getpid(), signal.SIGKILL)
            await write(*arguments, **keys)
            if how == "after" and number == at:
                os.kill(os.getpid(), signal.SIGKILL)

        return attempt

    store.save, store.put = broken(store.save), broken(store.put)


async def finish(plan, how=None, at=None):
    """Do what a person would, from wherever the session stands."""
    settings, retried = Settings(make_agent=Worker), []
    async with open_store(plan.cwd / "sessions.db") as store:
        listed = await list_sessions(store)
        if how:
            break_store(store, how, at)
        if listed:
            opened = reopen_run(store, listed[0].session_id, settings, check_agents=False)
        else:
            opened = open_run(plan, settings, store=store)
        async with opened as run:
            try:
                report = await (run.resume() if listed else run.start("the task"))
            except RetryNeeded:
                retried = list(run.report.repeats)
                report = await run.resume(retry=True)
            if report.status == "waiting":
                report = await run.reply("That one")
        if not how:
            assert_whole(await store.trace(run.session_id, nested=True))
            assert (await list_sessions(store))[0].status == report.status
    outcome = {"status": report.status, "output": report.result.output, "retried": retried}
    outcome |= {"usd": report.spend.usd, "effects": (plan.cwd / "effects").read_text().split()}
    (plan.cwd / "outcome.json").write_text(json.dumps(outcome))


def in_a_fork(*arguments):
    if (pid := os.fork()) == 0:
        try:
            trio.run(finish, *arguments)
        except StoreError:
            os._exit(1)
        except BaseException as error:
            sys.excepthook(type(error), error, error.__traceback__)
            os._exit(2)
        os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def main(folder, how):
    leaves = {name: LEAF.replace("NAME", name) for name in ("plain", "asking")}
    path = write(folder, outer=OUTER, middle=MIDDLE, **leaves)
    players = dict.fromkeys(("coder", "helper"), AgentSpec("claude"))
    for at in itertools.count(1):
        (cwd := folder / str(at)).mkdir()
        plan = prepare(path, players=players, cwd=cwd, check_agents=False)
        code = in_a_fork(plan, how, at)
        assert code in (0, 1 if how == "full" else -signal.SIGKILL), (at, code)
        assert in_a_fork(plan) == 0 if code else True, at
        print((cwd / "outcome.json").read_text())
        if code == 0:
            return


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
