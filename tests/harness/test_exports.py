"""`export`: SWE-bench predictions and ATIF trajectories."""

import json
import subprocess

import pytest
import trio

from playcall.harness.exports import export_predictions
from playcall.ports.errors import PlaycallError
from tests.harness.labs import KEY, environment, run_lab
from tests.support.docs import blocks


async def test_the_manuals_exports(tmp_path):
    cases = [
        {"id": "own__a-1", "goal": "Go.", "solution": f"echo new > a.txt; echo {KEY}"},
        {"id": "own__a-2", "goal": "Go."},
    ]
    actors, scenario = ({"type": "oracle"}, {"type": "nop"}), {"check": "test -e a.txt"}
    run = await run_lab(tmp_path, *actors, cases=cases, scenario=scenario)
    script = blocks("docs/suites.md", "sh")[1].replace("runs/first", "out")
    await trio.run_process(
        ["sh", "-ec", script], cwd=tmp_path, env=environment(tmp_path), stdout=subprocess.DEVNULL
    )

    def lines(name):
        return [json.loads(it) for it in (tmp_path / name).read_text().splitlines()]

    assert [it["model_patch"] for it in lines("predictions/nop.1.jsonl")] == ["", ""]
    (solved,) = lines("predictions/oracle.1.jsonl")  # The excluded one is left out.
    assert (solved["instance_id"], solved["model_name_or_path"]) == ("own__a-1", "oracle")
    await trio.run_process(["git", "apply"], stdin=solved["model_patch"].encode(), cwd=tmp_path)
    assert (tmp_path / "a.txt").read_text() == "new\n"

    (trajectory,) = lines("trajectories/00000-oracle-own__a-1-1.json")
    action, ending = trajectory["steps"]
    assert action["tool_calls"][0]["arguments"]["command"].startswith("echo new")
    assert action["observation"]["results"][0]["content"] == "[REDACTED_SECRET]\n"
    assert (ending["step_id"], ending["source"], trajectory["extra"]["verdict"]) == (
        2,
        "system",
        "pass",
    )

    with pytest.raises(PlaycallError, match="is not empty"):
        export_predictions(run.path, tmp_path / "predictions")
    next(run.path.rglob("changes.patch")).unlink()
    with pytest.raises(PlaycallError, match="has been removed"):
        export_predictions(run.path, tmp_path / "again")
    assert not (tmp_path / "again").exists()
