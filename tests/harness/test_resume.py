import json
import os
import signal

import pytest
import trio

import playcall
from playcall import harness
from playcall.harness import RunDirectory
from playcall.harness.evidence.rundir import RunDirectoryError
from tests.harness.labs import (
    PUPPET,
    UNCONFINED,
    all_text,
    environment,
    goals,
    playcall_eval,
    run_lab,
    scripted,
    shell,
    start_eval,
    write_lab,
)
from tests.support.processes import eventually, wait_for_pids, wait_until, wait_until_gone


def row_count(out):
    results = out / "results.jsonl"
    return results.read_text().count("\n") if results.exists() else 0


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL], ids=["Ctrl-C", "kill -9"])
def test_the_same_command_runs_only_what_is_unrecorded(tmp_path, stop, workers):
    hold = f"test -e {tmp_path}/go || {{ echo $$ >> {tmp_path}/pids; sleep 600; }}"
    script = f"read goal; echo $goal >> {tmp_path}/ran; case $goal in *[45]) {hold};; esac; echo ok"
    execution = {"concurrency": 2, **UNCONFINED}
    lab = write_lab(tmp_path / "lab", shell(script), cases=8, execution=execution)
    command, out = (lab, "--out", "out", "--workers", workers, "--json"), tmp_path / "out"
    with start_eval(tmp_path, *command, start_new_session=True) as first:
        try:
            held = wait_for_pids(tmp_path / "pids", 2)
            wait_until(lambda: row_count(out) == 4)
            rival = playcall_eval(tmp_path, *command)
        finally:
            # A terminal sends Ctrl-C to the workers too.
            (os.killpg if stop == signal.SIGINT else os.kill)(first.pid, stop)
        _, said = first.communicate()
    assert (rival.returncode, "is in use" in rival.stderr) == (1, True)
    assert "Traceback" not in said
    wait_until_gone(*held)
    if stop == signal.SIGINT:
        assert first.returncode == 130
        assert RunDirectory(out).run().totals.excluded == {"stopped": 2}
    with (out / "results.jsonl").open("a") as results:
        results.write('{"id": "torn')
    (tmp_path / "go").touch()
    second = playcall_eval(tmp_path, *command)
    assert second.returncode == 0, second.stderr
    assert json.loads(second.stdout)["totals"]["verdicts"] == {"pass": 8}
    assert sorted(row.index for row in RunDirectory(out).rows()) == [*range(8)]
    ran = sorted((tmp_path / "ran").read_text().split())
    assert ran == [f"task-{n}" for n in (0, 1, 2, 3, 4, 4, 5, 5, 6, 7)]
    assert not list((tmp_path / "tmp").glob("playcall-*"))


@pytest.mark.parametrize("how", ["abort", "cancel"])
async def test_a_stopped_run_keeps_count_of_the_money(tmp_path, how):
    abort, out = playcall.Abort(), tmp_path / "out"
    lab = write_lab(tmp_path / "lab", PUPPET, cases=goals("spend 2 and hang"))
    events = out / "participants/00000-puppet-c0/events.ndjson"
    async with trio.open_nursery() as nursery:
        nursery.start_soon(lambda: harness.evaluate(lab, out, abort=abort))
        await eventually(lambda: events.exists() and "spent" in events.read_text())
        abort.abort() if how == "abort" else nursery.cancel_scope.cancel()
    assert (RunDirectory(out).run().state, RunDirectory(out).run().verdict) == ("stopped", "fail")
    abort.abort()
    run = (await harness.evaluate(lab, out, abort=abort)).run()
    assert (run.totals.participants, run.verdict, run.discarded.cost.charged_usd) == (0, "fail", 2)


@pytest.mark.parametrize(
    ("file", "old", "new", "part"),
    [
        ("lab.yaml", '"repeats": 1', '"repeats": 1, "timeoutMs": 99000', "settings"),
        ("cases.jsonl", "task-1", "task-9", "cases"),
        ("personas/p.yaml", "low", "high", "actor"),
        ("play.yaml", "Do", "Redo", "actor"),
        ("team.yaml", "Fine", "Good", "actor"),
        ("repo/a", "a", "b", "workspace"),
        ("checks/a", "a", "b", "check"),
        ("lab.yaml", '"concurrency": 3', '"concurrency": 1, "caps": {"maxUsd": 1}', None),
        ("play.yaml", "schema", "# A comment.\nschema", None),
    ],
)
async def test_a_changed_lab_is_refused(tmp_path, file, old, new, part):
    files = {
        "personas/p.yaml": "traits: {patience: low}",
        "team.yaml": "players: {a: {adapter: scripted, replies: [Fine]}}",
        "play.yaml": "schema: 1\nid: p\ndescription: d\nroles: [a]\ninput: task\nstart: s\n"
        "adjudicate: marker\n"
        "states: {s: {role: a, prompt: 'Do {{ task }}', next: z}, z: {final: success}}",
        "repo/a": "a",
        "checks/a": "a",
    }
    folder = tmp_path / "lab"
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    lab = write_lab(
        folder,
        {"type": "playbook", "playbook": "play.yaml", "config": "team.yaml", "persona": "p"},
        cases=2,
        subject={"source": "workspace", "path": "repo"},
        scenario={"checkFiles": "checks", "check": "true"},
        execution={"repeats": 1, "concurrency": 3},
    )
    before = list((await harness.evaluate(lab, tmp_path / "out")).rows())
    (folder / file).write_text((folder / file).read_text().replace(old, new))
    if part:
        with pytest.raises(RunDirectoryError, match=f"changed .in its {part}"):
            await harness.evaluate(lab, tmp_path / "out")
    else:
        await harness.evaluate(lab, tmp_path / "out")
    assert list(RunDirectory(tmp_path / "out").rows()) == before


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("results.jsonl", '"index":0', '"index":"0"', r"results\.jsonl:\d is damaged"),
        ("results.jsonl", '"index":0', '"index":1', "stray row"),
        ("run.json", "playcall.run.v3", "playcall.run.v9", "has the format 'playcall.run.v9'"),
    ],
)
async def test_a_damaged_run_is_refused_and_kept(tmp_path, file, old, new, message):
    path = (await run_lab(tmp_path, scripted("ok"), cases=2)).path / file
    path.write_text(damaged := path.read_text().replace(old, new))
    with pytest.raises(RunDirectoryError, match=message):
        await run_lab(tmp_path, scripted("ok"), cases=2)
    assert path.read_text() == damaged


async def test_a_participant_whose_trace_a_power_cut_emptied_runs_again(tmp_path):
    directory = await run_lab(tmp_path, scripted("ok"), cases=2)
    lost, kept = directory.rows()
    (directory.path / lost.trace_path).write_text("")
    first, second = (await run_lab(tmp_path, scripted("ok"), cases=2)).rows()
    assert (first, second.id, second.verdict) == (kept, lost.id, "pass")
    assert "Passed only by finishing" in " ".join(harness.summarize(directory.path).notes)


SLOW_START = """\
import os, sys, time
if "--multiprocessing-fork" in sys.orig_argv:
    with open("worker", "w") as file:
        print(os.getpid(), file=file)
    while not os.path.exists("wake"):
        time.sleep(0.05)
"""


def test_a_worker_that_starts_after_its_driver_died_writes_nothing(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(SLOW_START)
    hold = f"test -e {tmp_path}/go || {{ echo $$ >> {tmp_path}/pids; sleep 600; }}; echo ok"
    lab = write_lab(tmp_path / "lab", shell(hold), cases=8, execution=UNCONFINED)
    command = lab, "--out", "out", "--workers", 2
    env = environment(tmp_path, PYTHONPATH=str(tmp_path))
    with start_eval(tmp_path, *command, env=env) as first:
        try:
            late = wait_for_pids(tmp_path / "worker")
            wait_for_pids(tmp_path / "pids", 2)
            first.kill()
            first.wait()
            (tmp_path / "go").touch()
            assert playcall_eval(tmp_path, *command).returncode == 0
            evidence = all_text(tmp_path / "out")
        finally:
            first.kill()
            (tmp_path / "wake").touch()
        wait_until_gone(*late)
    assert all_text(tmp_path / "out") == evidence
