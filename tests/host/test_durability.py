import json
import shutil
from pathlib import Path

import attrs
import pytest
import trio

import playcall
from playcall import Abort
from playcall.agents.spec import AgentSpec
from playcall.files import ValidationError
from playcall.host import (
    Refused,
    explain,
    list_sessions,
    open_run,
    parse_config,
    prepare,
    reopen_run,
)
from playcall.machine.states import Route
from playcall.ports.ports import Checkpoint
from playcall.ports.values import Identity
from playcall.snapshot.sqlite import SessionLocked, UnknownSession
from tests.git.support import left_uncommitted
from tests.host.support import (
    ONE_STEP,
    Actor,
    Team,
    aborts,
    asks,
    assert_whole,
    calling,
    marked,
    write,
)
from tests.support.real_agents import git

DONE = marked("done")


def reopened(store, run, team, **keys):
    return reopen_run(store, run.session_id, team.settings(), check_agents=False, **keys)


async def test_a_run_that_goes_on_while_it_is_explained_is_not_called_interrupted(
    tmp_path, store, monkeypatch
):
    at_work = trio.Event()

    async def work(turn):
        at_work.set()
        await trio.sleep_forever()

    async def answer(*arguments, **keys):
        monkeypatch.undo()
        nursery.start_soon(run.reply, "That one.")
        await at_work.wait()
        return await store.records(*arguments, **keys)

    team = Team(coder=Actor(asks("Which?"), work))
    plan = team.plan(write(tmp_path, job=ONE_STEP), tmp_path)
    async with open_run(plan, team.settings(), store=store) as run, trio.open_nursery() as nursery:
        await run.start("go")
        monkeypatch.setattr(store, "records", answer)
        found = await explain(store, run.session_id)
        nursery.cancel_scope.cancel()
    assert (found.listing.status, found.report.status) == ("running", "running")


async def test_a_child_continues_its_conversation_after_its_files_are_gone(tmp_path, store):
    books = tmp_path / "books"
    books.mkdir()
    team = Team(coder=Actor(DONE, asks("Which?"), DONE))
    plan = team.plan(write(books, outer=calling("inner"), inner=ONE_STEP), tmp_path)
    async with open_run(plan, team.settings(), store=store) as run:
        waiting = await run.start("mend   the\nroof")
    shutil.rmtree(books)

    (listed,) = await list_sessions(store)
    assert (listed.status, listed.title, listed.cwd) == ("waiting", "mend the roof", str(tmp_path))
    assert (await explain(store, waiting.stack[-1].session_id)).report == waiting
    async with reopened(store, run, team) as run:
        assert run.plan == plan
        assert (await run.reply("That one")).status == "succeeded"
    async with reopened(store, run, team) as run:
        assert (await run.resume()).status == "succeeded"
    assert team["coder"].tokens == [None, "t1", "t2", "t3"]
    assert await store.trace(run.session_id, nested=True) == team.seen.trace
    assert_whole(team.seen.trace)


@pytest.mark.parametrize("order", [("a", "b"), ("b", "a")])
async def test_two_parked_branches_are_answered_in_either_order(tmp_path, store, order):
    fan = """
        roles: [left, right]
        adjudicate: marker
        start: both
        states:
          both: {parallel: {a: {role: left, prompt: a}, b: {role: right, prompt: b}}, next: done}
          done: {final: success}
    """
    team = Team(left=Actor(asks("A?"), DONE), right=Actor(asks("B?"), DONE))
    plan = team.plan(write(tmp_path, fan=fan), tmp_path)
    async with open_run(plan, team.settings(), store=store) as run:
        await run.start()
        with pytest.raises(Refused, match="--question: a, b"):
            await run.reply("yes")
    for question_id, status in zip(order, ("waiting", "succeeded"), strict=True):
        async with reopened(store, run, team) as run:
            assert (await run.reply("yes", question_id=question_id)).status == status


async def test_an_aborted_nested_step_resumes_without_retry(tmp_path, store):
    abort = Abort()
    team = Team(coder=Actor(DONE, aborts(abort), DONE))
    plan = team.plan(write(tmp_path, outer=calling("inner"), inner=ONE_STEP), tmp_path)
    async with open_run(plan, team.settings(), store=store) as run:
        await run.start("it", abort=abort)
    told = await explain(store, run.session_id)
    assert (told.report.status, told.report.spend.unpriced_calls) == ("aborted", 1)
    async with reopened(store, run, team) as run:
        assert (await run.resume()).status == "succeeded"
    assert len(team["coder"].turns) == 4


async def test_a_running_session_has_one_owner_and_can_be_looked_at(tmp_path, store):
    async def looks(turn):
        told = await explain(store, run.session_id)
        assert (told.report.status, told.report.stack[0].state_id) == ("running", "work")
        assert (told.report.error, told.calls[0].status) == (None, "unfinished")
        with pytest.raises(SessionLocked):
            async with reopened(store, run, team):
                await trio.lowlevel.checkpoint()
        with pytest.raises(Refused, match="busy"):
            await run.stop()
        return DONE

    team = Team(coder=Actor(looks))
    plan = team.plan(write(tmp_path, job=ONE_STEP), tmp_path)
    async with open_run(plan, team.settings(), store=store) as run:
        assert (await run.start("it")).status == "succeeded"


async def test_a_stopped_session_stays_stopped_and_needs_no_directory(tmp_path, store):
    (work := tmp_path / "work").mkdir()
    team = Team(coder=Actor(DONE, asks("Which?")))
    plan = team.plan(write(tmp_path, outer=calling("inner"), inner=ONE_STEP), work)
    async with open_run(plan, team.settings(), store=store) as run:
        await run.start("it")
    work.rmdir()
    with pytest.raises(ValidationError, match="there is no directory"):
        async with reopen_run(store, run.session_id):
            await trio.lowlevel.checkpoint()
    for _ in range(2):
        async with reopened(store, run, team) as run:
            assert (await run.stop()).status == "stopped"
            with pytest.raises(Refused, match="it is stopped"):
                await run.reply("late")
    assert (await list_sessions(store))[0].status == "stopped"
    assert_whole(await store.trace(run.session_id, nested=True))


async def test_the_store_has_the_configs_env_but_not_the_processs(tmp_path, store, monkeypatch):
    monkeypatch.setenv("AMBIENT", "ambient-value")
    program = ["sh", "-c", 'test "$KEY" = right && echo "$0"', DONE]
    block = {"adapter": "command", "command": program, "env": {"KEY": "mistyped"}}
    config = parse_config({"players": {"coder": block}})
    plan = prepare(write(tmp_path, job=ONE_STEP), config, cwd=tmp_path)
    async with open_run(plan, store=store) as run:
        assert (await run.start("it")).status == "failed"
    stored = b"".join(path.read_bytes() for path in store.path.parent.glob("*.db-wal"))
    assert b"mistyped" in stored
    assert b"ambient-value" not in stored

    mended = parse_config({"players": {"coder": block | {"env": {"KEY": "right"}}}})
    for config, status in [(None, "failed"), (mended, "succeeded")]:
        async with reopen_run(store, run.session_id, config=config) as run:
            assert (await run.resume()).status == status


@pytest.mark.parametrize(
    "change", [{"players": {"coder": AgentSpec("codex", "coder")}}, {"fresh": True}]
)
async def test_a_conversation_is_left_only_when_asked_and_with_notice(tmp_path, store, change):
    team = Team(coder=Actor(asks("Which?"), DONE))
    plan = team.plan(write(tmp_path, job=ONE_STEP), tmp_path)
    async with open_run(plan, team.settings(), store=store) as run:
        await run.start("it")
    async with reopened(store, run, team, **change) as run:
        await run.reply("That one")
    assert team["coder"].tokens == [None, None]
    assert "The coder goes on in another conversation." in team.seen.statuses


async def test_a_playbook_with_python_conditions_is_handed_in_again(tmp_path, store):
    loaded = playcall.load(write(tmp_path, job=ONE_STEP))
    routes = [Route(when=lambda context: True, to="done"), Route(to="work")]
    states = {**loaded.states, "work": attrs.evolve(loaded.states["work"], next=routes)}
    playbook = attrs.evolve(loaded, states=states)
    team = Team(coder=Actor(asks("Which?"), DONE))
    async with open_run(team.plan(playbook, tmp_path), team.settings(), store=store) as run:
        await run.start("it")
    with pytest.raises(Refused, match="holds Python functions"):
        async with reopened(store, run, team):
            await trio.lowlevel.checkpoint()
    async with reopened(store, run, team, playbooks=[playbook]) as run:
        assert (await run.reply("That one")).status == "succeeded"


async def test_every_kind_of_state_comes_back_from_the_store(tmp_path, store):
    kinds = """
        start: gate
        states:
          gate: {ask: "Go?", next: think}
          think: {captain: true, tools: false, prompt: Think, next: done}
          done: {final: success}
    """
    team = Team(captain=Actor("Thought.", {"guard": "done"}))
    plan = team.plan(write(tmp_path, kinds=kinds), tmp_path)
    async with open_run(plan, team.settings(), store=store) as run:
        await run.start()
    async with reopened(store, run, team) as run:
        assert run.plan == plan
        assert (await run.reply("Go")).status == "succeeded"


async def put_back(store, name, cwd=Path("/")):
    """Fill the store from a file that an earlier playcall wrote, and return the session's id."""
    stored = json.loads(Path(__file__).with_name(name).read_text())
    stored["records"]["plan"]["cwd"] = cwd.as_uri()

    def encoded(values):
        return {key: json.dumps(value).encode() for key, value in values.items()}

    root_id = stored["sessions"][0]["identity"][0]
    await store.put(root_id, encoded(stored["records"]), summary=(str(cwd), stored["summary"]))
    for it in stored["sessions"]:
        events = [json.dumps(event).encode() for event in it["trace"]]
        identity = Identity(*it["identity"])
        await store.save(Checkpoint(identity, it["status"], encoded(it["entries"]), events))
    return root_id


async def test_a_session_stored_in_format_1_goes_on(store):
    root_id = await put_back(store, "stored-format-1.json")
    team = Team(coder=Actor())
    async with reopen_run(store, root_id, team.settings(), check_agents=False) as run:
        assert (run.report.spend.charged_usd, run.report.max_usd) == (0.25, 5)
        assert (await run.reply("That one")).result.output == {"task": "it"}
    assert team["coder"].tokens == ["t2", "t1"]


async def test_a_session_stored_in_format_2_goes_on(store, tmp_path, home):
    work = left_uncommitted(tmp_path / "work", home)
    root_id = await put_back(store, "stored-format-2.json", work)

    async def commit(turn):
        git(work, "add", "fix.txt")
        git(work, "commit", "-m", "Fix")
        return DONE

    team = Team(coder=Actor(commit))
    async with reopen_run(store, root_id, team.settings(), check_agents=False) as run:
        report = await run.resume()
    assert (report.status, report.spend.charged_usd, report.max_usd) == ("succeeded", 0.5, 5)
    assert [it.request for it in report.declined] == ["bash: git commit"]
    [turn] = team["coder"].turns
    assert (turn.resume, list(turn.granted)) == ("token", ["bash:make lint"])


async def test_a_chosen_id_is_not_reopened_by_its_start(tmp_path, store):
    team = Team(coder=Actor())
    plan = team.plan(write(tmp_path, job=ONE_STEP), tmp_path)
    async with open_run(plan, team.settings(), store=store, session_id="job-10") as run:
        await run.start("task")
    with pytest.raises(UnknownSession):
        await explain(store, "job-1")
    with pytest.raises(UnknownSession):
        async with reopen_run(store, "job-1", check_agents=False):
            pass
