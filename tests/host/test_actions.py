"""The stored record of what agents did."""

import json

import trio

from playcall.agents.contract import Command, Item
from playcall.host import Settings, explain, open_run, parse_config, prepare
from tests.host.support import Actor, marked, write

PLAYBOOK = """
roles: [coder]
adjudicate: marker
start: act
states:
  act: {role: coder, prompt: Go., next: done}
  done: {final: success}
"""
KEY = "plain-looking-value"


def command(name, line, output=None):
    lifecycle = "started" if output is None else "completed"
    return Item(name, "command", lifecycle, line[:20], command=Command(line, None, 0, output))


def opened(tmp_path, store, act):
    coder = {"adapter": "claude", "env": {"SERVICE_TOKEN": KEY}}
    config = parse_config({"players": {"coder": coder}})
    plan = prepare(write(tmp_path, work=PLAYBOOK), config, cwd=tmp_path, check_agents=False)
    return open_run(plan, Settings(make_agent=lambda spec: Actor(act)), store=store)


async def test_a_long_call_keeps_both_ends_within_the_stated_size(tmp_path, store):
    async def act(turn):
        await turn.on_item(command("first", "make"))
        for index in range(1000):
            await turn.on_item(command(str(index), f"{index} " * 20_000, "out " * 4000 + "end\n"))
        await turn.on_item(command("first", "make", "Made."))
        return marked("done")

    async with opened(tmp_path, store, act) as run:
        await run.start("Go.")
    [actions] = (await explain(store, run.session_id)).actions.values()
    assert [it.number for it in actions] == [*range(1, 101), *range(902, 1002)]
    assert (actions[0].subject, actions[0].detail) == ("make", "Made.")
    last = actions[-1]
    assert (len(last.subject), len(last.detail)) == (1000, 500)
    assert (last.subject[:4], last.detail[-7:]) == ("999 ", "out end")


async def test_secrets_are_taken_out_before_a_text_is_cut(tmp_path, store):
    async def act(turn):
        await turn.on_item(command("a", f"{'x' * 985} {KEY} more", f"{KEY} {'y' * 490}"))
        await turn.on_item(Item("b", "approval", "completed", f"bash: a {KEY}", "decline", KEY))
        return marked("done")

    async with opened(tmp_path, store, act) as run:
        await run.start("Go.")
    records = await store.records(run.session_id)
    kept = json.dumps([value.decode() for key, value in records.items() if key != "plan"])
    assert "REDACTED" in kept
    assert KEY[:8] not in kept
    assert KEY[-8:] not in kept


async def test_a_command_is_on_record_while_it_runs(tmp_path, store):
    running = trio.Event()

    async def act(turn):
        await turn.on_item(command("a", "sleep 9999"))
        running.set()
        await trio.sleep_forever()

    async with opened(tmp_path, store, act) as run, trio.open_nursery() as nursery:
        nursery.start_soon(run.start, "Go.")
        await running.wait()
        [[action]] = (await explain(store, run.session_id)).actions.values()
        nursery.cancel_scope.cancel()
    assert (action.subject, action.status) == ("sleep 9999", "unfinished")
