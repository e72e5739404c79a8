"""Large texts, which a session stores once."""

import base64
import contextlib
import json
import random
import sqlite3

import psycopg
import pytest

import playcall
from playcall.host import delete_session, fork_session, open_run, reopen_run
from playcall.ports.errors import StoreError
from playcall.snapshot.opening import open_store
from playcall.testing import ScriptedPorts
from tests.host.support import Actor, Team, asks, marked, write
from tests.store.sessions import checkpoint, child

MIB = 1 << 20
LOOP = """
    roles: [coder]
    input: task
    adjudicate: marker
    context: {note: ""}
    start: work
    states:
      work:
        role: coder
        prompt: "Given {{ note }}, do {{ task }} with {{ note }} in mind."
        max_visits: 40
        outcomes:
          more: {description: More, fields: {note: A note}, next: work}
          done: {description: Done, next: done}
      done: {final: success}
"""
JUDGED = """
    roles: [coder]
    start: work
    states:
      work:
        role: coder
        prompt: Go.
        outcomes:
          good: {description: Good, verbatim: [text], next: done}
          bad: {description: Bad, next: done}
      done: {final: success, output: "{{ text }}"}
"""


def noise(size, seed=1):
    """Text that takes three quarters of its size at best."""
    return base64.b64encode(random.Random(seed).randbytes(size * 3 // 4)).decode()


def chinese(size):
    return "".join(map(chr, random.Random(1).choices(range(0x4E00, 0x9FFF), k=size // 3)))


def rounds(count):
    return [marked("more", note=f"{it} " * it + ".") for it in range(count)]


@contextlib.contextmanager
def beside(address):
    if address.startswith("postgres"):
        url, _, schema = address.rpartition("schema=")
        with psycopg.connect(url[:-1], autocommit=True, options=f"-c search_path={schema}") as db:
            yield db
    else:
        with contextlib.closing(sqlite3.connect(address, isolation_level=None)) as db:
            yield db


def size_of(address):
    query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
    if address.startswith("postgres"):
        query = """
            SELECT sum(pg_total_relation_size(format('%I', tablename))) FROM pg_tables
            WHERE schemaname = current_schema
        """
    with beside(address) as db:
        return int(db.execute(query).fetchone()[0])


def holders(address):
    with beside(address) as db:
        return {it for (it,) in db.execute("SELECT DISTINCT session_id FROM pieces")}


def prompts_in(trace):
    return [it["payload"]["prompt"] for it in trace if it["type"] == "player.call.started"]


async def test_an_input_is_stored_once_for_all_the_prompts_that_hold_it(store, address, tmp_path):
    playbook, empty = playcall.load(write(tmp_path, loop=LOOP)), size_of(address)
    ports = ScriptedPorts(players={"coder": [*rounds(29), marked("done")]})
    async with playcall.open_session(playbook, ports, store=store) as session:
        assert (await session.handle_boss_input(noise(MIB))).success
    assert size_of(address) - empty < 1.5 * MIB
    assert await store.trace(session.identity.session_id) == ports.trace


async def test_a_run_that_is_resumed_and_forked_keeps_a_copy_for_each_root(address, tmp_path):
    team, task = Team(coder=Actor(*rounds(3), asks("Well?"), marked("done"))), chinese(MIB)
    plan = team.plan(write(tmp_path, loop=LOOP), tmp_path)
    async with open_store(address) as store:
        empty = size_of(address)
        async with open_run(plan, team.settings(), store=store) as run:
            await run.start(task)
    async with open_store(address) as store:
        async with reopen_run(store, run.session_id, team.settings(), check_agents=False) as run:
            assert (await run.reply("Yes")).status == "succeeded"
        assert size_of(address) - empty < 1.5 * MIB
        assert prompts_in(await store.trace(run.session_id)) == team["coder"].prompts

        fork = await fork_session(store, run.session_id, at="work:2", check_agents=False)
        await delete_session(store, run.session_id)
        assert holders(address) == {fork.session_id}
        async with reopen_run(store, fork.session_id, team.settings(), check_agents=False) as run:
            assert (await run.resume()).status == "succeeded"
        assert team["coder"].prompts[-1] == team["coder"].prompts[1]
        await delete_session(store, fork.session_id)
        assert holders(address) == set()


async def test_a_reply_is_stored_once_though_it_is_judged_and_kept(store, address, tmp_path):
    reply, empty = noise(3 * MIB), size_of(address)
    team = Team(coder=Actor(reply), captain=Actor({"guard": "good"}))
    plan = team.plan(write(tmp_path, judged=JUDGED), tmp_path)
    async with open_run(plan, team.settings(), store=store) as run:
        assert (await run.start("Go.")).result.output == reply
    assert size_of(address) - empty < 1.1 * len(reply)
    assert await store.trace(run.session_id) == team.seen.trace


async def test_values_of_any_kind_and_size_come_back_as_they_were(store, address):
    data = random.Random(1).randbytes(600_000)
    values = {str(it): data[:it] for it in (32_767, 32_768, 262_144, 262_145, 262_175, 600_000)}
    values |= {"zeros": bytes(MIB), "beat": b"ab" * MIB, "posing": b'{"\\u0000text":["a",[]]}'}
    await store.put("a", values, checkpoint=checkpoint(child("kid", "a"), values))
    assert await store.records("a") == await store.load("kid") == values
    assert [it.entries async for it in store.history("a")] == [values]
    await store.delete("a")
    assert holders(address) == set()


async def test_a_text_is_stored_anew_after_a_failed_write_and_after_a_deletion(store, address):
    entries = {"x": noise(100_000).encode()}
    with pytest.raises(StoreError):
        await store.put("a", {"\ud800": b""}, checkpoint=checkpoint("a", entries))
    assert holders(address) == set()
    for _ in range(2):
        await store.save(checkpoint("a", entries))
        assert await store.load("a") == entries
        async with open_store(address) as other:
            await other.delete("a")


@pytest.mark.parametrize(
    "damage",
    [
        "DELETE FROM pieces WHERE length(piece) > 5000",
        "UPDATE pieces SET piece = substr(piece, 2) WHERE length(piece) > 5000",
        "UPDATE pieces SET piece = (SELECT piece FROM pieces LIMIT 1)",
    ],
)
async def test_damage_to_a_text_is_noticed(store, address, damage):
    event = json.dumps({"text": noise(200_000)}).encode()
    await store.save(checkpoint("a", {"x": event})._replace(events=[event]))
    with beside(address) as db:
        db.execute(damage)
    for read in (store.load, store.trace):
        with pytest.raises(StoreError, match="a stored text of session a is damaged"):
            await read("a")
