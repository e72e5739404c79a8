"""Fan-out in a bare session: the window, the joins, questions, restarts and resumes."""

import gc
import json
from collections import Counter

import pytest
import trio

import playcall
from playcall import Abort, PlaybookResult, PlayerResult, ScriptResult, Settled, Suspended
from playcall.machine.load import dumps
from playcall.testing import MemoryStore, ScriptedPorts, check_trace
from tests.runtime.kit import book, judge_by_reply, run, running, through_json
from tests.support.docs import blocks

PLAYER = 'role: coder, prompt: "Do {{ item }}"'
SCRIPT = 'run: work, env: {IT: "{{ item }}"}'
RESULTS = '\nend: {final: success, output: "{{ got }}"}'


def fan(work=PLAYER, more="", items="abc", each="items"):
    state = f"port: {{each: {each}, {work}, into: got, next: end{more and ', '}{more}}}"
    return book(state + RESULTS, context={"items": list(items) if type(items) is str else items})


class Workers(ScriptedPorts):
    """An item takes the ``seconds`` given for it, and fails as often as ``failures`` says."""

    def __init__(self, seconds={}, failures={}):  # noqa: B006
        super().__init__(
            {"coder": [self.play]}, judge=[judge_by_reply], scripts={"port": [self.sh]}
        )
        self.seconds, self.failures = seconds, Counter(failures)
        self.begun, self.ended, self.at_work, self.most = [], [], 0, 0

    async def work(self):
        self.begun.append(item := playcall.current_call().item.value)
        self.at_work += 1
        self.most = max(self.most, self.at_work)
        try:
            await trio.sleep(self.seconds.get(item, 1))
        finally:
            self.at_work -= 1
        self.ended.append(item)
        self.failures[item] -= 1
        return item, self.failures[item] < 0

    async def play(self, call):
        item, ok = await self.work()
        text = "Which?" if item == "q" and "Reply:" not in call.text else f"did {item}"
        return PlayerResult("ok", text, f"talk {item}") if ok else PlayerResult("error", error="no")

    async def sh(self, call):
        item, ok = await self.work()
        return ScriptResult(0 if ok else 3, f"did {item}\n")


def statuses(result):
    return [it["status"] for it in result.output]


async def resume(session):
    return (await session.apply("resume:port", str(trio.current_time()))).run


@pytest.mark.parametrize("work", [PLAYER, SCRIPT])
async def test_the_window_slides_and_results_keep_the_items_order(work, autojump_clock):
    ports = Workers({"a": 10})
    result = await run(fan(work, "concurrency: 2", "abcd"), ports)
    assert (ports.ended, ports.most, trio.current_time()) == (list("bcda"), 2, 10)
    blank = {"status": "succeeded", "error": None, "branch": None, "commit": None}
    assert result.output == [{"item": it, "output": f"did {it}", **blank} for it in "abcd"]
    last = ports.payloads("item.finished")[-1]
    assert (last["item"], last["label"], last["status"]) == (0, "a", "succeeded")
    assert last["counts"] == {"total": 4, "running": 0, "waiting": 0, "succeeded": 4, "failed": 0}


@pytest.mark.parametrize(
    ("join", "failing", "expected", "ended"),
    [
        ("all", "a", "failed succeeded succeeded", "abc"),
        ("all_or_cancel", "a", "failed cancelled cancelled", "a"),
        ("any", "a", "failed succeeded cancelled", "ab"),
        ("any", "abc", "failed failed failed", "abc"),
        ("settled", "ab", "failed failed succeeded", "abc"),
    ],
)
async def test_each_join(join, failing, expected, ended, autojump_clock):
    states = f"""
        port: {{each: [a, b, c], {PLAYER}, join: {join}, concurrency: 2, into: got, next: end,
                on_error: lost}}
        end: {{final: success, output: "{{{{ got }}}}"}}
        lost: {{final: failure, output: "{{{{ got }}}}"}}
    """
    ports = Workers({"b": 2, "c": 5}, dict.fromkeys(failing, 1))
    result = await run(book(states), ports)
    assert (statuses(result), ports.ended) == (expected.split(), list(ended))
    assert result.success == (
        join == "settled" or expected.split()[1:] == ["succeeded", "cancelled"]
    )
    assert result.output[0]["error"] == {"name": "WorkflowError", "message": "no"}


@pytest.mark.parametrize("join", ["all", "all_or_cancel"])
async def test_a_resume_runs_only_what_failed_or_was_cancelled(join, autojump_clock):
    ports, playbook = Workers({"b": 2, "c": 5}, {"b": 1}), fan(SCRIPT, f"join: {join}")
    async with running(playbook, ports) as session:
        result = await session.handle_boss_input("go")
        assert result.error == playcall.ErrorInfo(
            "ItemsFailed",
            "1 of 3 items failed: port[1] (b): the script of port[1] exited with status 3",
        )
        snapshot = through_json(session.park())
    async with running(playbook, ports, snapshot=snapshot) as session:
        assert statuses(await resume(session)) == ["succeeded"] * 3
    assert Counter(ports.begun) == {"a": 1, "b": 2, "c": 1 if join == "all" else 2}


async def test_after_an_abort_items_that_ended_stay_ended(autojump_clock):
    ports, abort = Workers({"c": 9}, {"b": 1}), Abort()
    async with running(fan(more="join: settled"), ports) as session, trio.open_nursery() as nursery:
        nursery.start_soon(lambda: session.handle_boss_input("go", abort=abort))
        await trio.sleep(5)
        abort.abort()
        await trio.sleep(1)
        assert statuses(await resume(session)) == ["succeeded", "failed", "succeeded"]
    assert sorted(ports.begun) == list("abcc")


async def test_a_question_parks_one_item_which_keeps_its_own_conversation(autojump_clock):
    ports, playbook = Workers(), fan(more="concurrency: 1", items="aqc")
    async with running(playbook, ports) as session:
        result = await session.handle_boss_input("go")
        assert (result.outcome, ports.ended) == ("quiescent", list("aqc"))
        assert result.state.items["waiting"] == 1
        (asked,) = session.describe().pending_questions
        assert (asked.question_id, asked.question) == ("port[1]", "Which?")
        snapshot = through_json(session.park())
    async with running(playbook, ports, snapshot=snapshot) as session:
        result = await session.handle_boss_input("That", question_id="port[1]")
    assert [it["output"] for it in result.output] == ["did a", "did q", "did c"]
    assert [it.resume for it in ports.calls if it.port == "player"] == [None] * 3 + ["talk q"]


async def test_restart_and_timeout_count_for_each_item(autojump_clock):
    ports = Workers({"c": 99}, {"a": 1, "b": 2})
    result = await run(fan(more="join: settled, timeout: 5, restart: {attempts: 2}"), ports)
    assert statuses(result) == ["succeeded", "failed", "failed"]
    assert result.output[2]["error"]["name"] == "StepTimeout"
    assert sorted(ports.begun) == list("aabbcc")
    assert [it["status"] for it in ports.payloads("item.moved")] == ["retrying"] * 3


@pytest.mark.parametrize("bad", ["Hm.", playcall.PortError("the judge is down")])
async def test_a_verdict_that_cannot_be_had_fails_one_item_and_keeps_its_reply(bad, autojump_clock):
    async def judge(call):
        return bad if call.text.endswith("did b") and not mended else {"guard": "done"}

    ports, mended = Workers(), False
    ports.call_judge = ScriptedPorts(judge=[judge]).call_judge
    async with running(fan(), ports) as session:
        assert "1 of 3 items failed" in (await session.handle_boss_input("go")).error.message
        mended = True
        assert (await resume(session)).success
    assert sorted(ports.begun) == list("abc")


async def test_named_fields_and_the_outcome_are_an_items_output():
    work = PLAYER + ", outcomes: {safe: {}, risky: {fields: {level: {type: integer}}}}"
    ports = ScriptedPorts({"coder": ["Hm."]}, judge=[{"guard": "risky", "level": 2}])
    assert (await run(fan(work, items="a"), ports)).output[0]["output"] == {
        "outcome": "risky",
        "level": 2,
    }
    ports = ScriptedPorts(scripts={"port": [ScriptResult(0, "[1]")]})
    result = await run(fan(SCRIPT, "capture_json: data", "a"), ports)
    assert result.output[0]["output"] == {"data": [1]}


async def test_parked_children_take_their_results_one_by_one():
    async def child(call):
        done = PlaybookResult("ok", "child", call.text, output=call.text.upper())
        return Settled(done) if call.text == "b" else Suspended(call.text)

    ports, playbook = (
        ScriptedPorts(playbooks={"child": [child]}),
        fan("call: child", "concurrency: 1"),
    )
    async with running(playbook, ports) as session:
        assert (await session.handle_boss_input("go")).outcome == "suspended"
        calls, snapshot = session.describe().pending_calls, through_json(session.park())
    assert list(calls) == ["port[0]", "port[2]"]
    async with running(playbook, ports, snapshot=snapshot) as session:
        for call in reversed(calls.values()):
            done = PlaybookResult("ok", "child", call.child_session_id, output=call.call_id)
            result = await session.resume_playbook_call(call.call_id, done)
    assert [it["output"] for it in result.output] == ["playbook-1", "B", "playbook-3"]


async def test_the_first_success_of_any_dismisses_a_parked_child():
    async def dismiss(call):
        dismissed.append(call.child_session_id)

    answers = [Suspended("slow"), Settled(PlaybookResult("ok", "child", "quick"))]
    ports, dismissed = ScriptedPorts(playbooks={"child": answers}), []
    ports.dismiss_playbook = dismiss
    result = await run(fan("call: child", "concurrency: 1, join: any"), ports)
    assert (statuses(result), dismissed) == (["cancelled", "succeeded", "cancelled"], ["slow"])


@pytest.mark.parametrize("join", ["all", "any"])
async def test_an_empty_list_goes_straight_on(join):
    result = await run(fan(more=f"join: {join}", items=[]), Workers())
    assert (result.success, result.output) == (True, [])


@pytest.mark.parametrize(
    ("each", "more", "message"),
    [
        ("task", "", "gives the text 'it', and must be a list; give its field `type: array`"),
        ("got", "", "`each: got` is not set, and must be a list"),
        ('"items[0]"', "", "must be a list"),
        ("\"items | map(attribute='nope')\"", "", "gives an item that is not set"),
        ("\"('x' | center(100001)) | list\"", "", "gives 100,001 items, and the limit is 100,000"),
        ("items", "concurrency: task", "must be a whole number from 1 to 1,000"),
    ],
)
async def test_what_is_no_list_or_past_a_limit_is_refused(each, more, message):
    result = await run(fan(more=more, items=[{"a": 1}], each=each), ports := Workers())
    assert (result.outcome, result.error.name, ports.begun) == ("failed", "ListError", [])
    assert message in result.error.message


async def test_a_second_visit_has_items_of_its_own(autojump_clock):
    states = """
        port:
          each: "(got | selectattr('status', 'eq', 'failed') | map(attribute='item')) or items"
          role: coder
          prompt: "Do {{ item }}"
          join: settled
          into: got
          next: [{when: "visits.port < 2", to: port}, {to: end}]
        end: {final: success, output: "{{ got }}"}
    """
    store, ports = MemoryStore(), Workers(failures={"b": 1})
    result = await run(book(states, context={"items": list("abc")}), ports, store=store)
    assert [(it["item"], it["status"]) for it in result.output] == [("b", "succeeded")]
    left = await store.load(store.checkpoints[0].identity.session_id)
    assert not [key for key in left if key.startswith(("items/", "values", "steps/", "open/"))]


@pytest.mark.parametrize("join", ["all", "all_or_cancel", "any", "settled"])
async def test_a_crash_at_any_checkpoint_repeats_only_the_items_at_work(join, autojump_clock):
    playbook = fan(more=f"concurrency: 2, join: {join}", items="abcde")
    seconds, failures = {"a": 1, "b": 2.5, "c": 2, "d": 3, "e": 4}, {"a": 9, "d": 9}
    identity, whole = playcall.Identity("one", "book"), MemoryStore()
    expected = await run(playbook, Workers(seconds, failures), identity=identity, store=whole)
    for length in range(len(whole.checkpoints)):
        store, ports = MemoryStore(whole.checkpoints[:length]), Workers(seconds, failures)
        before = store.trace
        async with playcall.open_session(
            playbook, ports, identity=identity, store=store
        ) as session:
            if not (error := session.result.error) or error.name != "Interrupted":
                continue
            assert len(session.describe().actions[0].repeats or ()) <= 2
            await resume(session)
            assert (session.result.outcome, session.result.error) == (
                expected.outcome,
                expected.error,
            )
            assert session.result.output == expected.output or join == "any"
        ended = {it["payload"]["label"] for it in before if it["type"] == "item.finished"}
        assert not ended.intersection(ports.begun)
        check_trace(store.trace)


async def test_stored_bytes_are_linear_and_items_that_end_together_share_a_commit():
    async def measure(count):
        store, ports = MemoryStore(), ScriptedPorts(scripts={"port": [0]})
        await run(fan(SCRIPT, "concurrency: 20", list(range(count))), ports, store=store)
        rows = Counter(key for it in store.checkpoints for key, row in it.entries.items() if row)
        assert {rows["values"], *(rows[f"items/{it}"] for it in range(count))} == {1}
        size = sum(len(row or "") for it in store.checkpoints for row in it.entries.values())
        return len(store.checkpoints), size + len(json.dumps(store.trace))

    (_, small), (commits, large) = await measure(100), await measure(1000)
    assert large < 11 * small
    assert commits < 1000 / 2


async def test_only_the_items_at_work_hold_tasks_and_steps():
    async def weigh(call):
        if playcall.current_call().item.index in (50, 450):
            gc.collect()
            kinds = Counter(type(it).__name__ for it in gc.get_objects())
            held.append(kinds["Task"] + kinds["Step"] + kinds["ItemChain"] + kinds["CancelScope"])
        return 0

    held, ports = [], ScriptedPorts(scripts={"port": [weigh]})
    await run(fan(SCRIPT, "concurrency: 5", list(range(500))), ports)
    assert held[1] < held[0] + 20


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("each: task", "needs exactly one of call, role, run"),
        ("each: task, run: x, call: y", "but has `call` and `run`"),
        ("each: task, run: x, prompt: y", "an item that is a script takes no `prompt`"),
        ("each: task, role: coder", "prompt: is missing"),
        ("each: tsak, run: x", "unknown name 'tsak'"),
        ('each: "{{ task }}", run: x', "write the names without {{ }}"),
        ('each: task, as: file, call: y, text: "{{ item }}"', "unknown placeholder 'item'"),
        ("each: task, as: task, run: x", "would hide the field 'task'"),
        ('each: task, run: "x {{ item }}"', "is not filled in a command"),
        ("each: task, run: x, concurrency: 0", "must be from 1 to 1,000"),
        ("each: task, run: x, timeout: 0", "must be more than 0 seconds"),
        ("each: task, run: x, join: first", "must be 'all', 'all_or_cancel', 'any' or 'settled'"),
        ("each: task, run: x, outcomes: {a: {}}", "an item succeeds if its script exits with 0"),
        (f"each: task, {PLAYER}, outcomes: {{a: {{next: end}}}}", "takes no `next`"),
        (f"each: task, {PLAYER}, changes: commit", "one item's commits from another's"),
        ('Each: task, call: y, text: "{{ item }}", join: any', "did you mean 'each'?"),
        ("run: x, concurrency: 2", "a script takes no `concurrency`"),
    ],
)
def test_a_mistake_gives_one_fault(keys, message):
    with pytest.raises(playcall.ValidationError) as caught:
        book(f"port: {{{keys}, next: end}}")
    (fault,) = caught.value.faults
    assert message in str(fault)


def test_it_is_the_same_in_python_and_as_stored_data():
    state = playcall.EachState(each=["a"], as_="file", call="child", next="end")
    assert (
        book("port: {each: [a], as: file, call: child, next: end}").states["port"]
        == (
            built := playcall.Playbook(
                id="b",
                start="port",
                states={"port": state, "end": playcall.FinalState(final="success")},
            )
        ).states["port"]
    )
    assert playcall.loads(dumps(built)) == built


async def test_the_manuals_example_measures_each_file(tmp_path):
    (tmp_path / "a b.md").write_text("one two")
    (tmp_path / "c.md").write_text("three")
    playbook = playcall.loads(blocks("docs/fanout.md", "yaml")[0])
    async with playcall.open_session(playbook, playcall.Ports(), cwd=tmp_path) as session:
        results = (await session.handle_boss_input("go")).output
    assert [(it["item"], it["output"]) for it in results] == [("a b.md", "2"), ("c.md", "1")]
