"""A disk that really fills: a small tmpfs, under both the workspaces and the evidence."""

import os
import subprocess
import sys

import pytest

from playcall import harness
from tests.harness.labs import environment, goals, shell, write_lab
from tests.support.real_agents import PLAYCALL

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs a mount namespace")

# Four start together. The liar starts only when one has ended, and there is room again.
AGENT = """
case $(cat) in
  fill) sleep 1; cat /dev/zero > huge; sleep 1; echo 'No space left on device'; exit 1;;
  work) for n in $(seq 30); do echo x > $n || exit 1; sleep .1; done;;
  lie) echo 'write error: No space left on device' >&2; exit 1;;
esac
echo 42 > answer.txt
"""
RUN = """
mount -t tmpfs -o size=16m tmpfs tmp || exit
for copy in $COPIES; do "$@" lab.yaml --out tmp/out; cp -r tmp/out $copy; done
"""


def run_on_a_small_disk(folder, *copies):
    """Run the folder's lab once for each name, and keep its evidence so far under that name."""
    command = ["unshare", "-rm", "sh", "-c", RUN, "sh", PLAYCALL, "eval"]
    env = environment(folder, PATH=os.environ["PATH"], COPIES=" ".join(copies))
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    assert "error" not in done.stderr


def test_a_full_disk_fails_only_whoever_filled_it(tmp_path):
    cases = goals("fill", "work", "work", "work", "lie")
    keys = {"scenario": {"check": "test -s answer.txt"}, "execution": {"concurrency": 4}}
    write_lab(tmp_path, shell(AGENT), cases=cases, **keys)
    run_on_a_small_disk(tmp_path, "first", "second")

    def rows(name):
        assert harness.verify_run(tmp_path / name).ok
        return sorted(harness.RunDirectory(tmp_path / name).rows(), key=lambda row: row.index)

    filler, *others, liar = rows("first")
    assert (filler.verdict, filler.reason[:18]) == ("fail", "It filled the disk")
    assert [row.exclusion for row in others] == ["disk_full"] * 3
    assert liar.verdict == "fail"
    assert [row.verdict for row in rows("second")] == ["fail", "pass", "pass", "pass", "fail"]


def test_keeping_the_work_for_its_patch_does_not_fill_the_disk(tmp_path):
    actor = shell("head -c 7700K /dev/zero > data; echo Done.")
    write_lab(tmp_path, actor, scenario={"check": "test -s data"})
    run_on_a_small_disk(tmp_path, "kept")
    (row,) = harness.RunDirectory(tmp_path / "kept").rows()
    assert row.verdict == "pass", row.reason
    assert "no patch" not in row.reason
