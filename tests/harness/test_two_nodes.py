import json
import subprocess
import sys
import tempfile

from playcall.harness import RunDirectory, verify_run
from tests.harness.two_nodes import CASES
from tests.support.docs import ROOT


def test_a_ray_node_that_is_lost_changes_no_row(tmp_path):
    apart = ["unshare", "--map-root-user", "--net"]
    with tempfile.TemporaryDirectory(dir="/tmp") as short:  # Ray's sockets need a short path.
        command = [*apart, sys.executable, "-m", "tests.harness.two_nodes", tmp_path, short]
        outcome = json.loads(subprocess.check_output(command, cwd=ROOT))
    assert (outcome["status"], outcome["left"]) == (2, []), outcome["said"]
    assert "a worker was lost" in outcome["said"]
    assert json.loads(outcome["printed"])["planned"] == CASES
    run = RunDirectory(tmp_path / "runs/two")
    rows = sorted(run.rows(), key=lambda row: row.index)
    assert [(row.index, row.verdict) for row in rows] == [
        (number, "fail" if number % 2 else "pass") for number in range(CASES)
    ]
    assert (run.run().state, run.run().totals.verdicts) == ("finished", {"pass": 6, "fail": 6})
    assert len(list((run.path / "participants").iterdir())) == CASES
    for row in rows:
        if row.verdict == "pass":
            assert run.trace(row).items[-1].command.output_tail == f"{row.case}\n"
    assert (run.run().totals.spend.usd, run.run().discarded.spend.usd) == (CASES, 2)
    assert [check for check in verify_run(run.path).checks if not check.ok] == []
