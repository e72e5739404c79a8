"""Workers and Ray give the answer that one process gives."""

import contextlib
import json
import os
import resource
import signal
import socket
import subprocess
import sys
import tempfile
from types import SimpleNamespace

import attrs
import psutil
import pytest

from playcall import Abort
from playcall.harness import HarnessError, RunDirectory, Score
from playcall.harness.execution.shard import run_with_relaunch
from tests.harness.labs import (
    PUPPET,
    endings,
    environment,
    goals,
    playcall_eval,
    run_lab,
    scripted,
    shell,
    start_eval,
    write_lab,
)
from tests.support.fake_model import FakeModel, Text
from tests.support.processes import wait_until, wait_until_gone

WAYS = {"processes": ("--workers", 2), "ray": ("--ray", "local", "--workers", 2)}


@pytest.fixture
def env(tmp_path):
    # Ray's sockets need a short path.
    with tempfile.TemporaryDirectory(dir="/tmp") as short:
        quiet = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        yield environment(tmp_path, RAY_TMPDIR=short, **quiet)


def gated(folder):
    """A command that waits for the file `go`, and the policies that let a sandbox see it come."""
    (folder / "gate").mkdir()
    wait = f"until test -e {folder}/gate/go; do sleep 0.2; done"
    return f"sh -c '{wait}' waiting", {"readable": [f"{folder}/gate"]}


def waiting(driver, count):
    """The workers of the participants that wait, once there are ``count``."""
    with contextlib.suppress(psutil.Error):
        family = psutil.Process(driver.pid).children(recursive=True)
        shells = [it for it in family if it.cmdline()[-1:] == ["waiting"]]
        shells = [it for it in shells if it.parent() not in shells]
        if len(shells) == count:
            return [
                next(up for up in it.parents() if up.name() not in ("sh", "bwrap")) for it in shells
            ]
    return []


@pytest.mark.parametrize("way", WAYS)
def test_a_killed_worker_changes_no_row(tmp_path, env, way):
    hold, policies = gated(tmp_path)
    script = f"read goal; case $goal in task-[6-9]) {hold};; esac; echo $goal | tee made"
    check = {"check": "grep -q '[02468]$' made && test $HOME = /sandbox/home"}
    lab = write_lab(tmp_path / "lab", shell(script), cases=12, scenario=check, policies=policies)
    with start_eval(tmp_path, lab, "--out", "many", "--json", *WAYS[way], env=env) as driver:
        try:
            workers = wait_until(lambda: waiting(driver, 4))
            worker = next(it.pid for it in workers if it.pid != driver.pid)
            family = psutil.Process(driver.pid).children(recursive=True)
            assert psutil.Process(worker) in family
            os.kill(worker, signal.SIGKILL)
            (tmp_path / "gate/go").touch()
            _, said = driver.communicate()
        finally:
            driver.terminate()
    assert driver.returncode == 2, said
    wait_until_gone(*(process.pid for process in family))
    playcall_eval(tmp_path, lab, "--out", "one")
    many, one = RunDirectory(tmp_path / "many"), RunDirectory(tmp_path / "one")
    assert endings(many) == endings(one)
    assert many.run().totals.verdicts == {"pass": 6, "fail": 6}
    for row in many.rows():
        assert many.trace(row).items[0].text == f"task-{row.index}"
        assert b"+task-" in many.read(row.trace_path.replace("summary.json", "changes.diff"))


@pytest.mark.parametrize("way", WAYS)
def test_the_total_cap_holds_across_workers(tmp_path, env, way):
    rate = {"inputUsdPerToken": 0.01, "outputUsdPerToken": 0, "asOf": "2026-01-01", "source": "us"}
    with FakeModel(default=Text("A dollar's worth.")) as fake:
        agent = {"adapter": "openai", "model": "m", "baseUrl": f"{fake.url}/v1"}
        lab = write_lab(
            tmp_path / "lab",
            {"type": "agent", "agent": agent},
            cases=40,
            rates={"m": rate},
            execution={"concurrency": 2, "caps": {"maxTotalUsd": 5.5}},
        )
        done = playcall_eval(tmp_path, lab, "--json", *WAYS[way], env=env)
    run = json.loads(done.stdout)
    assert (done.returncode, run["state"], run["totals"]["verdicts"]["pass"]) == (2, "stopped", 5)
    assert run["totals"]["cost"]["estimatedUsd"] == len(fake.model_requests) <= 7


def test_an_address_with_no_cluster_is_refused_at_once(tmp_path, env):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        done = playcall_eval(
            tmp_path, write_lab(tmp_path, scripted("ok")), "--ray", address, env=env
        )
    assert (done.returncode, f"nothing answers at {address}" in done.stderr) == (1, True)


class Rendezvous:
    """A scorer that waits until two processes have come to it."""

    def __init__(self, folder):
        self.folder = folder

    def score(self, ctx):
        (self.folder / f"{os.getpid()}.pid").touch()
        wait_until(lambda: len(list(self.folder.glob("*.pid"))) == 2)
        return Score(namespace="n", status="pass", score=os.getpid(), summary="")


async def test_a_scorer_and_an_actor_from_code_reach_the_workers(tmp_path):
    options = {"workers": 2, "scorer": Rendezvous(tmp_path)}
    directory = await run_lab(tmp_path, PUPPET, cases=4, options=options)
    assert directory.run().verdict == "pass"
    assert len({row.score for row in directory.rows()}) == 2


async def test_a_worker_that_keeps_dying_ends_the_run():
    async def launch(shard):
        launches.append(shard)
        return "out of memory"

    launches = []
    writer = SimpleNamespace(unfinished=b"\1", sweep=lambda members: None)
    shard = attrs.make_class("Shard", ["members"])(b"\1")
    with pytest.raises(HarnessError, match="died 3 times with nothing done: out of memory"):
        await run_with_relaunch(shard, writer, Abort(), launch)
    assert len(launches) == 3


def test_many_agents_at_once_outgrow_the_usual_limit_on_open_files(tmp_path):
    hold, policies = gated(tmp_path)
    keys = {"cases": 40, "execution": {"concurrency": 40}, "policies": policies}
    lab = write_lab(tmp_path / "lab", shell(f"{hold}; echo ok"), **keys)

    def lower_limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 1024))

    with start_eval(tmp_path, lab, preexec_fn=lower_limit) as driver:
        try:
            wait_until(lambda: waiting(driver, 40))
        finally:
            (tmp_path / "gate/go").touch()
        driver.communicate()
    assert driver.returncode == 0


MEASURE = """
import resource, sys, trio
from playcall import harness
assert trio.run(harness.evaluate, sys.argv[1], sys.argv[2]).run().verdict == "pass"
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


def test_memory_does_not_grow_with_the_run(tmp_path):
    def peaks(count):
        folder = tmp_path / str(count)
        lab = write_lab(folder, scripted("ok " * 300), cases=goals(*["word " * 200] * count))
        # A child inherits the peak of whoever forked it, so a small shell goes in between.
        command = [
            "sh",
            "-c",
            '"$@"; exit',
            "-",
            sys.executable,
            "-c",
            MEASURE,
            lab,
            folder / "out",
        ]
        return [int(subprocess.check_output(command)) for _ in ("run", "resume")]

    for small, large in zip(peaks(2_000), peaks(20_000), strict=True):
        assert large < 1.5 * small
