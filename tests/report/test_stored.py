import json
from pathlib import Path

from playcall.harness import RunDirectory, verify_run, write_report


def test_a_run_directory_of_the_first_format_still_opens_whole(tmp_path):
    files = json.loads(Path(__file__).with_name("run-format-1.json").read_text())
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    run = RunDirectory(tmp_path)
    endings = {row.actor: (row.verdict, run.trace(row).completion_reason) for row in run.rows()}
    assert endings == {"writer": ("pass", "goal_satisfied"), "talker": ("fail", "step_failed")}
    assert verify_run(tmp_path).ok
    assert "All done" in write_report(tmp_path).read_text()
