"""A recorded run matches the playbook that made it, and each edit is named at its first step."""

import json
import random

import pytest
import trio

import playcall
from playcall.agents.contract import Reply
from playcall.host import open_run, open_store, prepare, reopen_run
from playcall.ports.results import ScriptResult
from playcall.testing import Divergence, MemoryStore, ScriptedPorts, replay
from tests.authoring.release import (
    SCRIPT,
    TASK,
    StandIns,
    agent,
    marked,
    plan_in,
    publish,
    record,
)


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def again(folder):
    return replay(folder / "release.yaml", folder / "trace.jsonl")


def ended_steps(trace):
    causes = [it["payload"]["event"]["type"] for it in trace if it["type"] == "fsm.transition"]
    return sum(cause in ("outcome", "question", "failure") for cause in causes)


@pytest.mark.parametrize(
    ("file", "old", "new", "place", "aspect", "lines"),
    [
        ("fix", "Make this", "Do this", (1, "fix", "implement"), "prompt", ["-Make", "+Do this"]),
        ("fix", "{{ log }}", "", (3, "fix", "implement"), "prompt", ["-1 failed"]),
        ("fix", "{{ findings }}", "", (6, "fix", "implement"), "prompt", ["-42 passedA file"]),
        ("fix", "It has faults.", "No.", (5, "fix", "review"), "prompt", ["+  No."]),
        ("fix", "max_visits: 4", "max_visits: 2", (5, "fix", "review"), "route", ["+changes → u"]),
        ("fix", "broken: {next: implement}", "broken: {next: review}", (2, "fix", "test"), "route",
         ["-broken → implement", "+broken → review"]),
        ("fix", "passed:", "green:", (4, "fix", "test"), "route", ["-passed", "+green"]),
        ("fix", "pytest -q", "pytest -x", (2, "fix", "test"), "script", ["+pytest -x"]),
        ("fix", "role: reviewer", "role: coder", (5, "fix", "review"), "call", ["+the coder"]),
        ("fix", '{commit: "{{ commit }}"}', "{commit: x}", (9, "fix", "done"), "output",
         ['+  "commit": "x"']),
        ("release", "call: fix,", "call: fix, text: Hm,", (1, "release", "change"), "prompt",
         ["+Hm"]),
        ("release", "tone: plain", "tone: dry", (10, "release", "notes"), "prompt", ["+Write dry"]),
        ("release", "identity.writer", "identity.auditor", (10, "release", "notes"), "prompt", []),
        ("release", "Release it?", "Go?", (13, "release", "confirm"), "prompt", ["+No security"]),
        ("release", 'NOTE: "{{ task }}"', "NOTE: x", (14, "release", "tag"), "script", ["+NOTE=x"]),
        ("release", "    next: released", "    capture: c\n    next: released",
         (14, "release", "tag"), "script", ["+capture: c"]),
        ("release", "released: {final: success", "released: {final: failure",
         (15, "release", "released"), "route", ["-success", "+failure"]),
    ],
)  # fmt: skip
async def test_an_edit_is_named_at_its_first_step(tmp_path, file, old, new, place, aspect, lines):
    await record(tmp_path, StandIns(SCRIPT, {"lint": 0.01}))
    assert again(tmp_path) == 14
    edit(tmp_path / f"{file}.yaml", old, new)
    with pytest.raises(Divergence) as raised:
        again(tmp_path)
    found = raised.value
    assert (found.step, found.playbook_id, found.state_id, found.aspect) == (*place, aspect)
    for line in lines:
        assert f"\n{line}" in str(found)


async def test_an_edit_that_changes_nothing_for_this_run_still_matches(tmp_path):
    await record(tmp_path)
    edit(tmp_path / "fix.yaml", "log", "output")
    edit(tmp_path / "release.yaml", "report", "audit_text")
    edit(tmp_path / "release.yaml", "rework: {next: change}", "rework: {next: verify}")
    assert again(tmp_path) == 14


async def test_options_and_a_player_that_was_replaced_come_from_the_trace(tmp_path):
    question = marked("Hm.", "needsBossReply", question="For whom?")
    settings = StandIns(SCRIPT | {"writer": [question, marked("Notes.")]}).settings
    async with open_store(tmp_path / "sessions.db") as store:
        async with open_run(plan_in(tmp_path, tone="witty"), settings, store=store) as run:
            await run.start(TASK)
        other = {"writer": agent("writer", "model-2")}
        async with reopen_run(store, run.session_id, settings, players=other) as run:
            await run.reply("For users.")
        trace = await publish(tmp_path, store, run.session_id)
    assert "witty release notes, signed model-1" in json.dumps(trace)
    assert "witty release notes, signed model-2" in json.dumps(trace)
    assert again(tmp_path) == ended_steps(trace)


@pytest.mark.parametrize("seed", range(25))
async def test_any_mix_of_mishaps_and_finishing_orders_matches(tmp_path, seed):
    dice, aborts = random.Random(seed), []

    def unsteady(*usual, mishaps=()):
        async def entry():
            for _ in range(dice.randrange(30)):
                await trio.lowlevel.checkpoint()
            if dice.random() < 0.08:
                aborts[-1].abort("enough")
                await trio.lowlevel.checkpoint()
            return dice.choice(mishaps if mishaps and dice.random() < 0.25 else usual)

        return [entry]

    slips = Reply("error", error="down"), "", marked("Hm.", "needsBossReply", question="Which?")
    verdicts = [*SCRIPT["judge"], SCRIPT["judge"][1]]
    script = {
        "coder": unsteady(marked("Done."), mishaps=slips),
        "reviewer": unsteady("Looked.", mishaps=slips[:2]),
        "auditor": unsteady(marked("Safe.", "audited"), mishaps=slips),
        "writer": unsteady(marked("Notes."), mishaps=slips),
        "judge": unsteady(*verdicts, mishaps=("No idea.", slips[0])),
        "test": unsteady(ScriptResult(0, "ok"), mishaps=(ScriptResult(1, "bad"),)),
        "lint": unsteady(ScriptResult(0), mishaps=(ScriptResult(2),)),
        "tag": unsteady(ScriptResult(0), mishaps=(ScriptResult(2),)),
    }

    def abort():
        aborts.append(playcall.Abort())
        return aborts[-1]

    async def play(run):
        report = await run.start(TASK, abort=abort())
        for _ in range(20):
            if report.pending_questions:
                asker = dice.choice(report.pending_questions).question_id
                text = dice.choice(["ship", "rework"])
                report = await run.reply(text, question_id=asker, abort=abort())
            elif report.status in ("failed", "aborted"):
                report = await run.resume(abort=abort())

    trace = await record(tmp_path, StandIns(script), play)
    assert again(tmp_path) == ended_steps(trace) > 0
    page = (tmp_path / "session.html").read_text()
    assert f"<dt>Steps</dt><dd>{ended_steps(trace)}</dd>" in page


SLOW = playcall.loads("""
schema: 1
id: slow
roles: [coder]
input: task
jumps: [sum]
start: work
states:
  work:
    role: coder
    prompt: "{{ task }}"
    timeout: 3600
    restart: {attempts: 2, backoff: 600}
    on_error: sum
    next: done
  sum: {captain: true, description: Summing up, prompt: "Tell of {{ task }}", next: tell}
  tell: {run: echo "$WHY", env: {WHY: "{{ lastError }}"}, next: done}
  done: {final: success}
""")
DONE = {"guard": "done"}


async def test_timeouts_and_backoffs_replay_without_their_waits(autojump_clock):
    async def hang(call):
        await trio.sleep_forever()

    ports = ScriptedPorts({"coder": [hang]}, captain=["Late."], judge=[DONE], scripts={"tell": [0]})
    async with playcall.open_session(SLOW, ports, run_script=ports.run_script) as session:
        assert (await session.handle_boss_input("go")).success
    now = trio.current_time()
    assert replay(SLOW, ports.trace) == 4
    assert trio.current_time() == now > 7200


async def test_a_jump_and_a_fresh_task_replay():
    asks = {"guard": "needsBossReply", "question": "Why?"}
    judge = [asks, {"type": "START"}, asks, {"type": "BOSS_INTERRUPT", "targetId": "sum"}, DONE]
    ports = ScriptedPorts({"coder": ["Hm."]}, captain=["So."], judge=judge, scripts={"tell": [0]})
    async with playcall.open_session(SLOW, ports, run_script=ports.run_script) as session:
        for text in ("one", "two", "sum it up"):
            result = await session.handle_boss_input(text)
    assert result.success
    assert replay(SLOW, ports.trace) == 4


async def test_a_crash_at_any_checkpoint_replays():
    async def run(store):
        ports = ScriptedPorts({"coder": ["Done."]}, judge=[DONE])
        identity = playcall.Identity("s", "slow")
        async with playcall.open_session(SLOW, ports, store=store, identity=identity) as session:
            if session.result.outcome == "failed":
                await session.apply(session.describe().actions[0].id, "again")
            elif session.result.outcome != "terminal":
                await session.handle_boss_input("go")
            session.park()
        return store

    whole = (await run(MemoryStore())).checkpoints
    traces = [(await run(MemoryStore(whole[:cut]))).trace for cut in range(1, len(whole))]
    assert any("Interrupted" in json.dumps(trace) for trace in traces)
    assert {replay(SLOW, trace) for trace in traces} == {1}


async def test_a_huge_reply_replays_and_its_diff_is_short(tmp_path):
    book = tmp_path / "echo.yaml"
    outcomes = {"done": {"verbatim": ["x"], "next": "b"}}
    states = {
        "a": {"role": "coder", "prompt": "Go", "outcomes": outcomes},
        "b": {"role": "coder", "prompt": "{{ x }} Polish it.", "next": "end"},
        "end": {"final": "success"},
    }
    keys = {"schema": 1, "id": "echo", "roles": ["coder"], "adjudicate": "marker", "start": "a"}
    book.write_text(json.dumps(keys | {"states": states}))
    team = StandIns({"coder": [marked("word " * 1_000_000), marked("Done.")]})
    plan = prepare(book, players={"coder": agent("coder")})
    await record(tmp_path, team, lambda run: run.start(), plan)
    edit(book, "Polish", "Burn")
    with pytest.raises(Divergence, match=r"-….*Polish it\.\n\+….*Burn it\.") as raised:
        replay(book, tmp_path / "trace.jsonl")
    assert len(str(raised.value)) < 2000


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda lines: [], "holds no run of release"),
        (lambda lines: ["schema: 1"], r"jsonl:1: is not an event"),
        (lambda lines: [*lines[:9], lines[9][:50]], r"jsonl:10: is not an event"),
        (lambda lines: lines[:3] + lines[4:], r"jsonl:4: is event 5 of its session, where 4"),
        (lambda lines: [it.replace('"prompt"', '"p"') for it in lines], "damaged player.call"),
        (lambda lines: [it.replace('"release"', '"other"') for it in lines], "it is of other"),
    ],
)
async def test_a_trace_that_proves_nothing_is_refused(tmp_path, damage, message):
    await record(tmp_path)
    file = tmp_path / "trace.jsonl"
    file.write_text("\n".join(damage(file.read_text().splitlines())))
    with pytest.raises(playcall.ValidationError, match=message):
        again(tmp_path)


async def test_a_trace_that_was_saved_on_windows_is_the_same(tmp_path):
    await record(tmp_path)
    file = tmp_path / "trace.jsonl"
    file.write_bytes((file.read_text() + "\n").replace("\n", "\r\n").encode("utf-16"))
    assert again(tmp_path) == 14


def test_the_command_exits_2_and_gives_the_difference_as_json(cli):
    trio.run(record, cli.work)
    command = "replay", "release.yaml", "trace.jsonl", "--json"
    assert cli(*command).json == {"matches": True, "steps": 14}
    edit(cli.work / "fix.yaml", "Review the", "Read the")
    done = cli(*command)
    assert (done.code, done.json["difference"]["stateId"]) == (2, "review")
    assert "\n+Read the latest" in done.json["difference"]["diff"]


def test_a_killed_and_resumed_run_replays_and_has_a_page(cli):
    once = "test -e killed || { touch killed; kill -9 $PPID; }"
    branches = {"quiet": {"run": "echo hi", "capture": "said"}, "fatal": {"run": once}}
    cli.playbook("inner", {"both": {"parallel": branches, "next": "done"}})
    name = cli.playbook("outer", {"work": {"call": "inner", "next": "done"}})
    assert cli("run", name, "--trace", "trace.jsonl").code == -9
    session_id = cli.only_session()["sessionId"]
    assert cli("show", session_id, "--html", "page.html").code == 0
    assert ">unfinished<" in (cli.work / "page.html").read_text()
    assert cli("resume", session_id, "--retry", "--trace", "trace.jsonl").code == 0
    assert cli("replay", name, "trace.jsonl", "--json").json == {"matches": True, "steps": 3}
    assert cli("show", session_id, "--html", "page.html").code == 0
    assert ">interrupted<" in (cli.work / "page.html").read_text()


async def test_the_trace_has_what_replay_needs_and_a_snapshot_has_no_binding():
    book = playcall.loads("""
    schema: 1
    id: p
    roles: [a, b]
    options: {kept: 1, set: 1}
    start: script
    states:
      script: {run: login s3cret, next: work}
      work: {role: a, prompt: "You are {{ identity.a }}.", next: done}
      done: {final: success}
    """)
    asks = {"guard": "needsBossReply", "question": "Why?"}
    ports = ScriptedPorts({"a": ["Hm."]}, judge=[asks], scripts={"script": [0]})
    bindings = {role: playcall.RoleBinding(role, f"model-{role}") for role in "ab"}
    async with playcall.open_session(
        book, ports, options={"set": 2}, role_bindings=bindings, run_script=ports.run_script
    ) as session:
        await session.handle_boss_input("go")
        assert "model-" not in json.dumps(session.export_snapshot())
    assert ports.payloads("session.started")[0]["options"] == {"set": 2}
    assert ports.payloads("player.call.started")[0]["identities"] == {"a": "model-a"}
    [script] = [it["script"] for it in ports.payloads("status.emitted") if "script" in it]
    assert script.keys() == {"stateId", "digest"}
    assert "s3cret" not in json.dumps(ports.trace)


async def test_an_output_is_compared_when_a_parked_childs_result_led_to_it(tmp_path):
    head = "schema: 1\nstart: work\n"
    (tmp_path / "child.yaml").write_text(
        f"{head}id: child\nstates: {{work: {{ask: Go, next: end}}, end: {{final: success}}}}"
    )
    (root := tmp_path / "root.yaml").write_text(
        f"{head}id: root\n"
        "states: {work: {call: child, next: end}, end: {final: success, output: old}}"
    )
    ports = ScriptedPorts({}, playbooks={"child": [playcall.Suspended("kid")]})
    async with playcall.open_session(playcall.load(root), ports) as session:
        call = (await session.handle_boss_input("go")).pending_call
        await session.resume_playbook_call(
            call.call_id, playcall.PlaybookResult("ok", "child", "kid")
        )
    assert replay(root, ports.trace) == 1
    edit(root, "output: old", "output: new")
    with pytest.raises(Divergence, match="the output"):
        replay(root, ports.trace)


async def test_a_trace_that_ends_in_mid_step_is_no_match(tmp_path):
    await record(tmp_path)
    trace = tmp_path / "trace.jsonl"
    trace.write_text("".join(trace.read_text().splitlines(keepends=True)[:20]))
    with pytest.raises(playcall.ValidationError, match=r"ends in the middle of fix\."):
        again(tmp_path)
