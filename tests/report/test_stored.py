"""Run directories as each format's release wrote them. Never write these files again."""

import json
from pathlib import Path

from playcall.harness import RunDirectory, evaluate, rescore, summarize, verify_run, write_report


def unpack(fixture, folder):
    files = json.loads(Path(__file__).with_name(fixture).read_text())
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def verdicts(run):
    return {row.case: row.verdict for row in run.rows() if row.actor == "writer"}


def test_a_run_directory_of_the_first_format_still_opens_whole(tmp_path):
    unpack("run-format-1.json", tmp_path)
    run = RunDirectory(tmp_path)
    endings = {row.actor: (row.verdict, run.trace(row).completion_reason) for row in run.rows()}
    assert endings == {"writer": ("pass", "goal_satisfied"), "talker": ("fail", "step_failed")}
    assert verify_run(tmp_path).ok
    assert "All done" in write_report(tmp_path).read_text()


async def test_a_run_of_the_first_format_goes_on_by_todays_rules(tmp_path, monkeypatch):
    unpack("run-format-1-scored.json", tmp_path)
    out = tmp_path / "out"
    assert verdicts(RunDirectory(out)) == {"pass": "pass", "partial": "pass", "raise": "fail"}
    assert verify_run(out).ok
    assert any("playcall.run.v1" in note for note in summarize(out).notes)

    monkeypatch.setenv("MENDED", "1")
    run = await evaluate(tmp_path / "lab/lab.yaml", out)
    assert verdicts(run) == {"pass": "pass", "partial": "fail", "raise": "pass"}
    assert (run.run().repeated, run.run().totals.participants) == ({"writer": {"scorer": 1}}, 6)
    assert verify_run(out).ok
    assert any("began in the format" in note for note in summarize(out).notes)


async def test_a_run_of_the_second_format_takes_a_repeat_and_then_a_new_check(
    tmp_path, monkeypatch
):
    unpack("run-format-2.json", tmp_path)
    monkeypatch.setenv("MENDED", "1")
    lab, out = tmp_path / "lab/lab.yaml", tmp_path / "out"
    before = {row.id: row.duration_ms for row in RunDirectory(out).rows() if not row.exclusion}
    lab.write_text(lab.read_text().replace("concurrency: 1", "repeats: 2"))
    await evaluate(lab, out)
    lab.write_text(lab.read_text().replace("test -s answer.txt", "grep Other answer.txt"))
    run = await rescore(out)
    assert before.items() <= {row.id: row.duration_ms for row in run.rows()}.items()
    assert (run.run().totals.verdicts, verify_run(out).ok) == ({"fail": 12}, True)


async def test_a_run_of_the_second_format_opens_and_goes_on(tmp_path, monkeypatch):
    unpack("run-format-2.json", tmp_path)
    out = tmp_path / "out"
    assert verdicts(RunDirectory(out)) == {"pass": "pass", "partial": "fail", "raise": "excluded"}
    assert verify_run(out).ok
    assert "the scorer broke" in write_report(out).read_text()

    monkeypatch.setenv("MENDED", "1")
    run = await evaluate(tmp_path / "lab/lab.yaml", out)
    assert verdicts(run) == {"pass": "pass", "partial": "fail", "raise": "pass"}


async def test_a_run_of_the_third_format_opens_and_takes_a_new_case(tmp_path, monkeypatch):
    unpack("run-format-3.json", tmp_path)
    old = RunDirectory(out := tmp_path / "out")
    assert verdicts(old) == {"pass": "pass", "partial": "fail", "raise": "excluded"}
    assert verify_run(out).ok
    before = {row.id: (row.duration_ms, row.data["level"]) for row in old.rows()}

    monkeypatch.setenv("MENDED", "1")
    with (tmp_path / "lab/cases.csv").open("a") as cases:
        cases.write("new,Write,easy\n")
    run = await evaluate(tmp_path / "lab/lab.yaml", out)
    assert verdicts(run) == {"pass": "pass", "partial": "fail", "raise": "pass", "new": "pass"}
    after = {row.id: (row.duration_ms, row.data["level"]) for row in run.rows()}
    assert before.items() < after.items()
    assert verify_run(out).ok
