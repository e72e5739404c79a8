"""The short form of `make stress`, and a planted fault for each counter of each scenario."""

import contextlib
import json
import os
import shutil
import sqlite3
import subprocess
import sys
from functools import partial

import pytest
import trio

import playcall
from benchmarks.runner import ROOT
from benchmarks.stress import __main__ as command
from benchmarks.stress import crowd, evaluation, fan_out, host, service_worker, soak, trees, victim
from benchmarks.stress.counters import VIOLATIONS, Counts, Effects
from benchmarks.stress.scenarios import SCENARIOS
from benchmarks.stress.service import Service
from benchmarks.stress.team import Team
from playcall.host import open_run
from playcall.ports.ports import Checkpoint


def found(counts):
    return {name for name in VIOLATIONS if getattr(counts, name)}


def test_the_short_form_injects_faults_and_finds_nothing_amiss(tmp_path):
    words = [sys.executable, "-m", "benchmarks.stress", "--quick", "--json", tmp_path / "out"]
    done = subprocess.run(words, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    rows = {row["name"]: row for row in json.loads((tmp_path / "out").read_text())["rows"]}
    assert list(rows) == list(SCENARIOS)
    assert all(row["held"] and row["steps"] and row["faults"] for row in rows.values())
    assert rows["crowd"]["held"] == rows["crowd"]["faults"]["aborts"] == 1000
    assert {"aborts", "port errors", "slow sinks", "restores"} <= set(rows["soak"]["faults"])


@pytest.mark.parametrize(
    "counts", [*(Counts(**{name: 1}) for name in VIOLATIONS), Counts(problems={"growth": 1})]
)
def test_any_count_but_zero_fails_the_run(counts, monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(command.runner, "output_of", lambda *_: json.dumps(vars(counts)))
    assert command.main(["crowd", "--json", str(tmp_path / "out")]) == 1
    assert "`crowd` **failed**" in capsys.readouterr().out


def test_a_scenario_that_crashes_fails_the_run():
    assert command.run("no such scenario", 1, 1)["problems"] == {"it crashed or hung": 1}


@pytest.mark.parametrize(
    ("log", "repeated", "lost"),
    [
        ("1 2 3", 0, 0),
        ("1 2 2 3", 1, 0),
        ("1 2 kill 2 3", 0, 0),
        ("1 kill 2 2 3", 0, 0),  # The dead owner's step had its effect late.
        ("1 2 kill 2 2 3", 1, 0),
        ("1 2 kill 1 2 3", 1, 0),
        ("1 kill 2 3 3", 1, 0),
        ("1 3", 0, 1),
        ("1 2", 0, 1),
    ],
)
def test_only_the_step_that_a_kill_cut_short_may_run_again(log, repeated, lost):
    effects = Effects(counts := Counts())
    for word in log.split():
        effects.excuse("state") if word == "kill" else effects.add("state", int(word))
    effects.close(["state"], 3)
    assert (counts.repeated, counts.lost) == (repeated, lost)


class Faulty(playcall.Ports):
    """Stands between a session and its ports, and does what a broken runtime would."""

    def __init__(self, ports, fault):
        self.ports, self.fault = ports, fault

    async def call_player(self, role, prompt, *, resume):
        if role in ("first", "left", "before"):
            if self.fault == "lost":
                return playcall.PlayerResult("ok", 'FSM-RESULT: {"guard": "done"}')
            if self.fault == "repeated":
                await Team.call_player(self.ports, role, prompt, resume=resume)
        return await self.ports.call_player(role, prompt, resume=resume)

    async def call_judge(self, prompt):
        return await self.ports.call_judge(prompt)

    async def emit_telemetry(self, topic, payload):
        if self.fault != "unpaired" or payload.get("type") != "player.call.finished":
            await self.ports.emit_telemetry(topic, payload)


@pytest.fixture
def plant(monkeypatch):
    def plant(fault=None, **changed):
        def faulty(playbook, ports, real=playcall.open_session, **options):
            return real(playbook, Faulty(ports, fault), **options | changed)

        monkeypatch.setattr(playcall, "open_session", faulty)

    return plant


@pytest.mark.parametrize("fault", ["unpaired", "repeated", "lost"])
@pytest.mark.parametrize(("scenario", "size"), [(crowd.crowd, 5), (soak.soak, 100)])
def test_a_fault_in_the_runtime_is_counted(scenario, size, fault, plant, tmp_path):
    plant(fault)
    assert found(scenario(size, 1, tmp_path)) == {fault}


@pytest.mark.parametrize("gauge", ["resident MiB", "tasks", "descriptors"])
def test_the_soak_sees_what_piles_up(gauge, monkeypatch, tmp_path):
    async def leaky(self, prompt, real=soak.Unreliable.call_judge):
        if gauge == "tasks":
            trio.lowlevel.spawn_system_task(trio.sleep_forever)
        elif gauge == "descriptors":
            pile.callback(os.close, os.open(os.devnull, os.O_RDONLY))
        else:
            pile.callback(len, os.urandom(2**20))
        return await real(self, prompt)

    monkeypatch.setattr(soak.Unreliable, "call_judge", leaky)
    with contextlib.ExitStack() as pile:
        assert f"growth in {gauge}" in soak.soak(300, 1, tmp_path).problems


async def ends_only_the_shell(request):
    async def kill(process):
        process.kill()

    done = await trio.run_process(request.command, shell=True, cwd=request.cwd, deliver_cancel=kill)
    return playcall.ScriptResult(done.returncode, "")


@pytest.mark.parametrize("fault", [None, "unpaired", "repeated", "lost"])
def test_a_teardown_that_spares_descendants_is_counted(fault, plant, tmp_path):
    plant(fault, run_script=ends_only_the_shell)
    counts = trees.trees(1, 1, tmp_path)
    assert found(counts) == {"leaked", fault} - {None}
    assert counts.leaked >= 4


def test_a_store_that_forgets_steps_is_counted(monkeypatch, tmp_path):
    def copy(source, target):
        with (
            contextlib.closing(sqlite3.connect(source)) as old,
            contextlib.closing(sqlite3.connect(target)) as new,
        ):
            old.backup(new)

    def finish(self, *words, real=victim.Victim.finish):
        store = self.folder / "playcall/sessions.db"
        copy(store, tmp_path / "stale.db")
        real(self, *words)
        copy(tmp_path / "stale.db", store)
        real(self, *words)

    # The kill comes at the first effect, so that the round has steps left to do twice.
    monkeypatch.setattr(victim, "_LATEST_KILL", 0)
    monkeypatch.setattr(victim.Victim, "finish", finish)
    assert "repeated" in found(host.kill_host(1, 1, tmp_path))


def test_a_host_that_skips_a_step_tears_its_trace_and_leaks_is_counted(monkeypatch, tmp_path):
    def finish(self, *words, real=victim.Victim.finish):
        subprocess.run("sleep 60 &", shell=True, cwd=self.folder)
        real(self, *words)
        lines = (self.folder / "trace").read_text().splitlines(keepends=True)
        (self.folder / "trace").write_text("".join(x for x in lines if "call.finished" not in x))

    monkeypatch.setitem(host.INNER["states"]["both"]["parallel"], "build", {"run": "true"})
    monkeypatch.setattr(victim, "PATIENCE", 3)
    monkeypatch.setattr(victim.Victim, "finish", finish)
    counts = host.kill_host(1, 1, tmp_path)
    assert (found(counts), counts.leaked) == ({"lost", "unpaired", "leaked"}, 1)


def test_each_counter_of_the_fan_out_catches_its_fault(monkeypatch, tmp_path):
    def finish(self, *words, real=victim.Victim.finish):
        subprocess.run("sleep 60 &", shell=True, cwd=self.folder)
        real(self, *words)
        git, repo = partial(fan_out.git, self.folder), self.folder / "repo"
        landed = git("log", "-1", "--format=%B")
        (repo / "item-0").write_text("<<<<<<< ours\n")
        git("rm", "-q", "item-1")
        git("commit", "-qam", landed)
        git("worktree", "add", "-q", "-b", "left", "../left")
        (repo / "stray").touch()
        done = self.effects.read_text().replace("port[0]/task.review 1\n", "")
        self.effects.write_text(done + "port[1]/task.review 1\n" * 3)
        lines = (self.folder / "trace").read_text().splitlines(keepends=True)
        (self.folder / "trace").write_text("".join(x for x in lines if "call.finished" not in x))

    monkeypatch.setattr(victim, "PATIENCE", 3)
    monkeypatch.setattr(victim.Victim, "finish", finish)
    counts = fan_out.kill_fan_out(1, 1, tmp_path)
    assert (found(counts), counts.lost) == (set(VIOLATIONS), 2)
    assert counts.problems.keys() >= {
        *("double landings", "leaked worktrees", "leaked branches", "commits with a marker"),
        "uncommitted files in the checkout",
    }


def test_an_evaluation_that_forgets_its_rows_is_counted(monkeypatch, tmp_path):
    def kill(self, *words):
        """It comes too late, so every case has its row."""
        victim_finish(self, *words)
        self.counts.faults["kills"] += 1
        return True

    def finish(self, *words):
        shutil.rmtree(self.folder / "out")
        victim_finish(self, *words)
        results = self.folder / "out/results.jsonl"
        results.write_text(results.read_text().split("\n", 1)[1])

    victim_finish = victim.Victim.finish
    monkeypatch.setattr(victim.Victim, "kill", kill)
    monkeypatch.setattr(victim.Victim, "finish", finish)
    counts = evaluation.kill_evaluation(1, 1, tmp_path)
    assert (counts.repeated, counts.lost, counts.unpaired) == (counts.steps + 1, 1, 1)
    assert any(problem.startswith("verify fails") for problem in counts.problems)


async def test_what_a_broken_service_would_leave_is_counted(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    async with playcall.open_store("sessions.db") as store:
        async with open_run(service_worker.plan(), store=store) as run:
            await run.start()
        trace = await store.trace(run.session_id)

        async def counts():
            service = Service(None, [], store, heard={run.session_id: trace})
            await service.count(run.session_id)
            return found(service.counts) | set(+service.counts.problems)

        assert await counts() == set()
        _, *effects = (tmp_path / "effects").read_text().splitlines(keepends=True)
        (tmp_path / "effects").write_text("".join([*effects, effects[0]]))
        assert await counts() == {"lost", "repeated"}
        stale = next(json.dumps(it).encode() for it in trace if it["type"].endswith("call.started"))
        identity = (await store.find(run.session_id)).identity
        await store.save(Checkpoint(identity, "running", {}, [stale]))
        assert await counts() > {
            "unpaired",
            "writes by a stale owner",
            "a subscriber's events differ from the stored trace",
        }
