"""Fan-out under the host: a tree of frames, with questions, failures and crashes in it."""

import contextlib
import gc
import sqlite3
import tracemalloc
from collections import Counter

import pytest
import trio
import zstandard

from playcall import Abort, ValidationError
from playcall.agents.contract import Reply
from playcall.host import Refused, RetryNeeded, Settings, open_run, reopen_run
from tests.host.support import FREE, Actor, Team, asks, assert_whole, marked, write

CHILD = """
    roles: [coder]
    input: task
    adjudicate: marker
    start: first
    states:
      first: {role: coder, prompt: "first {{ task }}", next: second}
      second: {role: coder, prompt: "second {{ task }}", next: done}
      done: {final: success, output: "{{ task }} done"}
"""
BRANCHES = """
    start: both
    states:
      both:
        parallel:
          left: {call: child, text: a, into: x}
          right: {call: child, text: b, into: y}
        next: done
      done: {final: success, output: ["{{ x }}", "{{ y }}"]}
"""


def fanning(work="call: child", each="[a, b, c]", head=""):
    return f"""
    {head}
    input: task
    adjudicate: marker
    start: port
    states:
      port: {{each: {each}, {work}, into: got, next: done}}
      done: {{final: success, output: "{{{{ got }}}}"}}
    """


class Coder(Actor):
    """Does what ``plan`` says the first time that it gets a prompt, and otherwise the work."""

    def __init__(self, **plan):
        super().__init__(self.work)
        self.plan = {prompt.replace("_", " "): it for prompt, it in plan.items()}
        self.asked, self.resumed = Counter(), {}

    async def work(self, turn):
        (prompt,) = (it for it in turn.prompt.splitlines() if it.startswith(("first", "second")))
        self.asked[prompt] += 1
        self.resumed[prompt] = turn.resume
        reply = self.plan.pop(prompt, marked("done"))
        if callable(reply):
            reply = await reply()
        return Reply("ok", reply, prompt, FREE) if isinstance(reply, str) else reply

    @property
    def repeated(self):
        return sorted(prompt for prompt, times in self.asked.items() if times > 1)


BROKEN = Reply("error", None, None, FREE, error="broken")


@pytest.fixture(params=["reopened", "stored", "in memory"])
def opening(request, store):
    """Gives a run anew for each step: reopened from the store, or else the same one."""

    @contextlib.asynccontextmanager
    async def open_tree(team, path):
        plan, stored = team.plan(path, path.parent), request.param != "in memory"
        async with contextlib.AsyncExitStack() as stack:
            opened = open_run(plan, team.settings(), store=store if stored else None)
            run = await stack.enter_async_context(opened)

            async def again():
                if request.param != "reopened":
                    return run
                await stack.aclose()
                reopened = reopen_run(store, run.session_id, team.settings(), check_agents=False)
                return await stack.enter_async_context(reopened)

            yield run, again
        assert_whole(await store.trace(run.session_id, nested=True) if stored else team.seen.trace)

    return open_tree


def outputs(report):
    assert report.status == "succeeded", report.error
    return [it["output"] for it in report.result.output]


def question_ids(report):
    assert report.status == "waiting", report.error
    return [it.question_id for it in report.pending_questions]


async def test_children_ask_alone_and_keep_their_own_conversations(tmp_path, opening):
    team = Team(coder=(coder := Coder(second_a=asks("Why?"), first_c=asks("How?"))))
    path = write(tmp_path, top=fanning("call: child, concurrency: 1"), child=CHILD)
    async with opening(team, path) as (run, again):
        assert question_ids(await run.start("go")) == ["port[0]/second", "port[2]/first"]
        assert coder.asked["second b"] == 1
        with pytest.raises(Refused, match=r"--question: port\[0\]/second, port\[2\]/first"):
            await (await again()).reply("So")
        report = await (await again()).reply("So", question_id="port[2]/first")
        assert question_ids(report) == ["port[0]/second"]
        assert outputs(await (await again()).reply("So")) == ["a done", "b done", "c done"]
    assert coder.resumed == {
        "first a": None,
        "first b": None,
        "first c": "first c",
        "second a": "second a",
        "second b": "first b",
        "second c": "first c",
    }


async def test_a_player_item_asks_and_goes_on_in_its_conversation(tmp_path, opening):
    team = Team(coder=(coder := Coder(first_b=asks("Why?"))))
    top = fanning('role: coder, prompt: "first {{ item }}"', head="roles: [coder]")
    async with opening(team, write(tmp_path, top=top)) as (run, again):
        assert question_ids(await run.start("go")) == ["port[1]"]
        assert outputs(await (await again()).reply("So")) == ["Done."] * 3
    assert coder.resumed == {"first a": None, "first b": "first b", "first c": None}


async def test_a_failed_child_resumes_at_the_step_that_stopped(tmp_path, opening):
    team = Team(coder=(coder := Coder(second_b=BROKEN)))
    async with opening(team, write(tmp_path, top=fanning(), child=CHILD)) as (run, again):
        report = await run.start("go")
        assert report.status == "failed"
        assert report.error.message == "1 of 3 items failed: port[1] (b): coder: broken"
        assert outputs(await (await again()).resume()) == ["a done", "b done", "c done"]
    assert coder.repeated == ["second b"]


@pytest.mark.parametrize(("reply", "status"), [(BROKEN, "failed"), (asks("Why?"), "waiting")])
async def test_children_at_rest_keep_no_context_in_memory(tmp_path, store, reply, status):
    child = """
    roles: [coder]
    adjudicate: marker
    start: fill
    states:
      fill: {function: fill, outcomes: {done: {fields: {big: Text}, next: work}}}
      work: {role: coder, prompt: Go., next: done}
      done: {final: success}
    """
    team = Team(coder=Actor(reply))
    functions = {"fill": lambda context: {"big": "x" * 500_000}}
    path = write(tmp_path, top=fanning(each=list("abcdefghijkl")), child=child)
    plan = team.plan(path, tmp_path, functions=functions)
    async with open_run(plan, Settings(make_agent=lambda _: team["coder"]), store=store) as run:
        tracemalloc.start()
        try:
            assert (await run.start("go")).status == status
            gc.collect()
            kept = sum(it.size >= 500_000 for it in tracemalloc.take_snapshot().traces)
        finally:
            tracemalloc.stop()
    assert len(team["coder"].turns) == 12
    assert kept < 4


@pytest.mark.parametrize("then", ["done", "last"])
async def test_failed_children_share_the_commits_that_close_them(tmp_path, store, then):
    top = f"""
    start: port
    states:
      port: {{each: {list(range(100))}, call: child, concurrency: 100, join: settled, next: tidy}}
      tidy: {{run: "true", next: [{{when: "{then == "last"}", to: last}}, {{to: done}}]}}
      last: {{call: child, text: last, next: done}}
      done: {{final: success}}
    """
    team = Team(coder=Coder(**{f"first_{it}": BROKEN for it in range(100)}))
    plan = team.plan(write(tmp_path, top=top, child=CHILD), tmp_path)
    async with open_run(plan, team.settings(), store=store) as run:
        assert (await run.start("go")).status == "succeeded"
    trace = await store.trace(run.session_id, nested=True)
    assert_whole(trace)
    assert sum(it["type"] == "session.disposed" for it in trace) == 101 + (then == "last")
    with contextlib.closing(sqlite3.connect(store.path)) as db:
        blocks = [it for (it,) in db.execute("SELECT events FROM blocks")]
    assert sum(b"session.disposed" in zstandard.decompress(it) for it in blocks) < 50


async def test_a_child_that_fails_after_its_answer_fails_its_item(tmp_path, opening):
    team = Team(coder=Coder(first_a=asks("Why?"), second_a=BROKEN))
    path = write(tmp_path, top=fanning("call: child, join: settled"), child=CHILD)
    async with opening(team, path) as (run, again):
        await run.start("go")
        assert outputs(await (await again()).reply("So")) == [None, "b done", "c done"]


@pytest.mark.parametrize(
    "top",
    [
        fanning("call: child, timeout: 60", "[a]"),
        BRANCHES.replace("into: x", "timeout: 60, into: x"),
        "start: a\nstates: {a: {call: child, text: a, timeout: 60, next: z}, z: {final: success}}",
    ],
    ids=["item", "branch", "alone"],
)
async def test_a_child_is_timed_after_its_answer_too(top, tmp_path, opening, mock_clock):
    async def dawdle():
        mock_clock.jump(61)
        await trio.sleep_forever()

    team = Team(coder=(coder := Coder(first_a=asks("Why?"), second_a=dawdle)))
    async with opening(team, write(tmp_path, top=top, child=CHILD)) as (run, again):
        assert question_ids(await run.start("go"))
        mock_clock.jump(3600)
        report = await (await again()).reply("So")
        assert report.status == "failed"
        assert report.error.message.endswith("timed out after 60 s")
        assert (await (await again()).resume()).status == "succeeded"
    assert coder.asked["first a"] == 3


async def test_restart_resumes_the_same_child(tmp_path):
    team = Team(coder=(coder := Coder(second_b=BROKEN)))
    top = fanning("call: child, restart: {attempts: 2, backoff: 0}")
    async with open_run(
        team.plan(write(tmp_path, top=top, child=CHILD), tmp_path), team.settings()
    ) as run:
        assert outputs(await run.start("go")) == ["a done", "b done", "c done"]
    assert coder.repeated == ["second b"]


async def test_fan_outs_nest_and_an_abort_loses_no_finished_step(tmp_path, opening):
    async def stop():
        abort.abort("enough")
        await trio.sleep_forever()

    abort = Abort()
    team = Team(coder=(coder := Coder(second_ay=asks("Why?"), second_bx=stop)))
    middle = fanning('call: child, text: "{{ task }}{{ item }}", concurrency: 1', "[x, y]")
    top = fanning("call: middle, concurrency: 1", "[a, b]")
    async with opening(team, write(tmp_path, top=top, middle=middle, child=CHILD)) as (run, again):
        assert (await run.start("go", abort=abort)).status == "aborted"
        assert question_ids(await (await again()).resume()) == ["port[0]/port[1]/second"]
        inner = outputs(await (await again()).reply("So"))
    assert [it["output"] for part in inner for it in part] == [
        f"{it} done" for it in ("ax", "ay", "bx", "by")
    ]
    assert coder.repeated == ["second ay", "second bx"]


async def test_parallel_branches_may_be_calls(tmp_path, opening):
    team = Team(coder=(coder := Coder(first_a=asks("Why?"), first_b=asks("How?"), second_b=BROKEN)))
    async with opening(team, write(tmp_path, top=BRANCHES, child=CHILD)) as (run, again):
        assert question_ids(await run.start()) == ["left/first", "right/first"]
        assert (await (await again()).reply("So", question_id="right/first")).status == "failed"
        assert question_ids(await (await again()).resume()) == ["left/first"]
        assert (await (await again()).reply("So")).result.output == ["a done", "b done"]
    assert coder.repeated == ["first a", "first b", "second b"]
    assert coder.resumed["second a"] == "first a"


async def test_a_long_list_in_a_loop_counts_as_one_visit(tmp_path):
    top = """
        roles: [coder]
        adjudicate: marker
        start: port
        states:
          port:
            {each: [a, b, c, d], role: coder, prompt: "first {{ item }}",
             next: [{when: visits.port < 2, to: port}, {to: done}]}
          done: {final: success}
    """
    team = Team(coder=(coder := Coder()))
    plan = team.plan(write(tmp_path, top=top), tmp_path)
    async with open_run(plan, team.settings(max_visits=2)) as run:
        assert (await run.start()).status == "succeeded"
    assert (coder.asked.total(), set(coder.resumed.values())) == (8, {None})


COMMITS = CHILD.replace("next: second}", "changes: commit, next: second}")


@pytest.mark.parametrize("top", [fanning(), BRANCHES], ids=["items", "branches"])
def test_playbooks_that_commit_may_not_share_a_directory(top, tmp_path):
    with pytest.raises(ValidationError, match=r"top.yaml:\d+: .*call: child commits, and Git"):
        Team(coder=Coder()).plan(write(tmp_path, top=top, child=COMMITS), tmp_path)


@pytest.mark.parametrize(("concurrency", "calls"), [(2, 0), (1, 6)])
async def test_nor_may_they_further_down(concurrency, calls, tmp_path):
    middle = "input: task\nstart: a\nstates: {a: {call: child, next: z}, z: {final: success}}"
    top = fanning(f"call: middle, concurrency: {concurrency}")
    team = Team(coder=(coder := Coder()))
    plan = team.plan(write(tmp_path, top=top, middle=middle, child=COMMITS), tmp_path)
    async with open_run(plan, team.settings(git=None)) as run:
        report = await run.start("go")
    assert coder.asked.total() == calls
    assert calls or "child commits, and Git cannot tell" in report.error.message


class Dying:
    """A store whose process dies after some writes: none that follows is kept."""

    def __init__(self, store, writes):
        self.store, self.writes = store, writes

    def __getattr__(self, name):
        return getattr(self.store, name)

    async def save(self, checkpoint):
        await self.put(checkpoint.identity.root_session_id, {}, checkpoint=checkpoint)

    async def put(self, *args, **keys):
        self.writes -= 1
        if self.writes < 0:
            raise SystemError("killed")
        await self.store.put(*args, **keys)


async def test_a_crash_at_any_write_repeats_no_finished_step_and_none_without_consent(
    tmp_path, store
):
    path = write(tmp_path, top=fanning(each="[a, b]"), child=CHILD)
    for writes in range(3, 200):
        team = Team(coder=(coder := Coder(second_b=asks("Why?"))))
        plan, name = team.plan(path, tmp_path), f"run {writes}"
        with contextlib.suppress(SystemError, ExceptionGroup):
            opened = open_run(plan, team.settings(), store=Dying(store, writes), session_id=name)
            async with opened as run:
                if (await run.start("go")).status == "waiting":
                    await run.reply("So")
                if run.report.status == "succeeded":
                    break
        cut_short, coder.asked = coder.asked, Counter()
        saved = [it["payload"] for it in await store.trace(name, nested=True)]
        done = {
            it["prompt"].partition("\n")[0] for it in saved if it.get("finalText") == marked("done")
        }
        async with reopen_run(store, name, team.settings(), check_agents=False) as run:
            try:
                report = await run.resume()
                assert set(cut_short) & set(coder.asked) <= {"second b"}
            except RetryNeeded:
                report = await run.resume(retry=True)
            if report.status == "waiting":
                report = await run.reply("So")
        assert outputs(report) == ["a done", "b done"]
        assert not done & set(coder.asked)
        assert_whole(await store.trace(name, nested=True))
    assert 20 < writes < 199
