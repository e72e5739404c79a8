import pytest

import playcall
from playcall import Identity, PlayerResult
from playcall.testing import MemoryStore, check_trace
from tests.runtime.kit import NESTED, ONE, TWO, book, child_result, judge_by_reply, on_event, team

ME = Identity("me", "book")
LONG = book("""
    first: {role: coder, prompt: first, outcomes: {done: {verbatim: [a], next: both}}}
    both:
      parallel:
        left: {run: left, idempotent: true}
        right: {role: reviewer, prompt: right, outcomes: {done: {verbatim: [b]}}}
      next: last
    last: {run: last, next: end}
    end: {final: success, output: ["{{ a }}", "{{ b }}"]}
""")


def scripted_ports():
    return team(
        [PlayerResult("ok", "A", "t")], ["B"], [judge_by_reply], scripts={"left": [0], "last": [0]}
    )


def reopen(playbook, ports, store):
    return playcall.open_session(
        playbook, ports, store=store, identity=ME, run_script=ports.run_script
    )


def finished_work(trace):
    """The texts of the work whose result a trace records."""
    for event in trace:
        payload = event["payload"]
        if event["type"] == "player.call.finished" and payload["status"] == "ok":
            yield payload["prompt"]
        elif event["type"] == "fsm.transition" and "exitStatus" in payload["event"].get(
            "fields", {}
        ):
            yield payload["event"]["stateId"]


async def test_after_a_crash_at_any_checkpoint_only_unfinished_work_runs():
    async with reopen(LONG, scripted_ports(), whole := MemoryStore()) as session:
        await session.handle_boss_input("it")
        session.park()
    warned = set()
    for count in range(len(whole.checkpoints) + 1):
        store = MemoryStore(whole.checkpoints[:count])
        before = list(finished_work(store.trace))
        async with reopen(LONG, ports := scripted_ports(), store) as session:
            assert count == 0 or ports.telemetry == []
            if session.result.outcome == "quiescent":
                await session.handle_boss_input("it")
            elif session.result.outcome == "failed":
                assert session.result.error.name == "Interrupted"
                action = session.describe().actions[0]
                assert not set(action.repeats or ()) & set(before)
                warned.update(action.repeats or ())
                await session.apply(action.id, "key")
            assert session.result.output == ["A", "B"]
        after = [call.text for call in ports.calls if call.port != "judge"]
        assert sorted(before + after) == ["first", "last", "left", "right"]
        check_trace(store.trace)
    assert warned == {"first", "right", "last"}


async def test_a_crash_at_any_checkpoint_around_a_nested_call_leaves_a_whole_trace():
    playbook = book("sub: {call: child, next: work}\nwork: {role: coder, prompt: Go, next: end}")
    ports = team(playbooks={"child": [playcall.Suspended("kid")]})
    async with reopen(playbook, ports, whole := MemoryStore()) as session:
        await session.handle_boss_input("it")
        await session.resume_playbook_call("playbook-1", child_result())
    for count in range(len(whole.checkpoints)):
        async with reopen(playbook, ports, store := MemoryStore(whole.checkpoints[:count])):
            pass
        check_trace(store.trace)


async def test_a_nested_call_is_stored_before_its_child_starts():
    async def child(call):
        assert store.trace[-1]["type"] == "playbook.call.started"
        return playcall.Settled(child_result())

    async with reopen(
        NESTED, team(playbooks={"child": [child]}), store := MemoryStore()
    ) as session:
        assert (await session.handle_boss_input("it")).success


async def test_what_a_crash_owed_the_trace_survives_a_snapshot():
    async with reopen(ONE, team(), whole := MemoryStore()) as session:
        await session.handle_boss_input("it")
    crashed = MemoryStore(whole.checkpoints[:2])
    async with reopen(ONE, team(), crashed) as session:
        snapshot = session.park()
    async with playcall.open_session(ONE, ports := team(), snapshot=snapshot) as session:
        assert (await session.apply("resume:work", "key")).run.success
    check_trace(crashed.trace + ports.trace)


async def test_a_reply_is_stored_before_anyone_hears_of_it():
    async def look():
        stored.extend(finished_work(store.trace))

    store, stored = MemoryStore(), []
    async with reopen(ONE, on_event(team(), "player.call.finished", look), store) as session:
        await session.handle_boss_input("it")
    assert stored == ["Do it"]
    assert store.checkpoints[-1].status == "succeeded"


async def test_a_step_stores_only_what_it_changed():
    playbook = book("work: {role: coder, prompt: Go, next: end}", context={"big": "x" * 100_000})
    async with reopen(playbook, team(), store := MemoryStore()) as session:
        await session.handle_boss_input("it")
    assert sum("context/big" in checkpoint.entries for checkpoint in store.checkpoints) == 1


async def test_a_failed_save_stops_the_run_and_the_next_save_makes_up_for_it():
    class Flaky(MemoryStore):
        async def save(self, checkpoint):
            if "context/task" in checkpoint.entries and not failures:
                failures.append(playcall.StoreError("the disk is full"))
                raise failures[0]
            await super().save(checkpoint)

    failures = []
    async with reopen(ONE, ports := team(), store := Flaky()) as session:
        with pytest.raises(playcall.StoreError):
            await session.handle_boss_input("it")
        session.park()
    assert (ports.calls, store.trace) == ([], ports.trace)
    async with reopen(ONE, ports, store) as session:
        await session.apply("resume:work", "key")
    assert ports.texts("coder") == ["Do it"]


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"head": b"{"}, "damaged at head"),
        ({"head": None}, "missing"),
        ({"head": b'{"format": 9}'}, "format 9"),
    ],
)
async def test_a_damaged_stored_session_is_refused(entries, message):
    async with reopen(ONE, team(), store := MemoryStore()) as session:
        session.park()
    store.checkpoints.append(playcall.Checkpoint(ME, "ready", entries, []))
    with pytest.raises(playcall.SnapshotError, match=message):
        await reopen(ONE, team(), store).__aenter__()


async def test_a_snapshot_cannot_overwrite_a_stored_session():
    async with reopen(ONE, team(), store := MemoryStore()) as session:
        snapshot = session.park()
    with pytest.raises(playcall.SnapshotError, match="already has"):
        await playcall.open_session(ONE, team(), store=store, snapshot=snapshot).__aenter__()


@pytest.mark.parametrize("number", range(2, 7))
async def test_a_save_that_lands_and_then_raises_does_not_land_twice(number):
    class Unsure(MemoryStore):
        async def save(self, checkpoint):
            await super().save(checkpoint)
            if len(self.checkpoints) == number:
                raise TimeoutError

    store, ports = Unsure(), team()
    async with playcall.open_session(TWO, ports, store=store, identity=ME) as session:
        with pytest.raises(TimeoutError):
            await session.handle_boss_input("it")
    assert store.trace == ports.trace
    assert not [key for key in await store.load("me") if key.startswith("open/")]


async def test_a_disposed_session_that_is_reopened_goes_on_in_the_same_trace():
    store = MemoryStore()
    ports = team(playbooks={"child": [playcall.Suspended("kid"), playcall.Settled(child_result())]})
    async with playcall.open_session(NESTED, ports, store=store, identity=ME) as session:
        await session.handle_boss_input("it")
    async with playcall.open_session(NESTED, ports, store=store, identity=ME) as session:
        assert (await session.apply("resume:sub", "key")).run.success
    check_trace(store.trace)


async def test_a_session_that_is_parked_before_its_first_turn_has_stored_all_that_it_said():
    store, ports = MemoryStore(), team()
    async with playcall.open_session(ONE, ports, store=store, identity=ME) as session:
        session.park()
    assert (len(store.checkpoints), store.trace) == (1, ports.trace)
    async with playcall.open_session(ONE, ports, store=store, identity=ME) as session:
        assert (await session.handle_boss_input("it")).success
    check_trace(ports.trace)


async def test_a_nested_call_that_a_crash_cut_short_is_not_listed_as_repeated():
    store, left = MemoryStore(), MemoryStore()

    async def child(call):
        left.checkpoints += store.checkpoints
        return playcall.Settled(child_result())

    ports = team(playbooks={"child": [child]})
    async with playcall.open_session(NESTED, ports, store=store, identity=ME) as session:
        await session.handle_boss_input("it")
    async with playcall.open_session(NESTED, team(), store=left, identity=ME) as session:
        view = session.describe()
    assert (view.last_error.name, view.actions[0].repeats) == ("Interrupted", None)
