import json
import shlex
import shutil
import subprocess
import sys

import pytest

from playcall.harness import Feedback
from tests.report.runs import edit, large_run, playcall, result, write_run
from tests.support.docs import ROOT, blocks


def test_the_manuals_examples_run(tmp_path):
    shutil.copytree(ROOT / "examples/lab", tmp_path / "examples/lab")
    lines = blocks("docs/reports.md", "sh")[0].splitlines()
    *reporting, remove, verify = map(shlex.split, lines)
    done = [playcall(tmp_path, *words[1:]) for words in reporting]
    subprocess.run(remove[: remove.index("#")], cwd=tmp_path, check=True)
    done.append(playcall(tmp_path, *verify[1:]))
    assert [it.returncode for it in done] == [2, 0, 0, 0]
    evaluated, reported, as_json, verified = (it.stdout for it in done)
    assert evaluated == reported
    assert "95% interval" in reported
    assert json.loads(as_json)["comparisons"][0]["baseline"] == "reviewed"
    assert "share_ready" in verified
    command = [sys.executable, "-c", blocks("docs/reports.md", "python")[0]]
    assert "Ready to share" in subprocess.check_output(command, cwd=tmp_path, text=True)


def test_the_table_has_denominators_and_keeps_kinds_apart(tmp_path):
    paid = result("P", charged=1.0, estimated=0.5, unpriced=1)
    write_run(tmp_path / "run", {"a": [[paid, "F"], "H-"]}, state="stopped")
    lines = [" ".join(it.split()) for it in playcall(tmp_path, "report", "run").stdout.split("\n")]
    assert lines[1].startswith("Unfinished run")
    assert lines[3] == "actor passed excluded rate 95% interval pass@2"
    assert lines[4].startswith("a 1/2 1 50% ")
    assert lines[7].startswith("a 1 s $0.50 charged + $0.25 estimated + unknown $1.00 charged")
    assert lines[9:15] == [
        "outcome verdict a for example",
        "goal_satisfied pass 1 The check passed.",
        "step_failed fail 1 The check exited with status 1.",
        "",
        "exclusion verdict a for example",
        "setup excluded 1 The workspace cannot be copied.",
    ]


def test_json_is_one_object_with_the_documented_keys(tmp_path):
    write_run(tmp_path / "run", {"a": ["P", "F"]})
    report = json.loads(playcall(tmp_path, "report", "run", "--json").stdout)
    assert report["page"] == str(tmp_path / "run/report.html")
    assert report["actors"][0]["passRate"].keys() == {"value", "low", "high", "cases"}
    verified = json.loads(playcall(tmp_path, "verify", "run", "--json").stdout)
    assert verified["shareSafety"] == {"status": "share_ready", "reasons": []}
    manual = (ROOT / "docs/reports.md").read_text()
    for key in *report, *verified, *(check["name"] for check in verified["checks"]):
        assert f"`{key}`" in manual


def test_escape_codes_and_markup_do_not_reach_the_terminal(tmp_path):
    text = "[bold]x\x1b]0;title\x07\x1b[2J\u202e"
    found = Feedback(summary=text, expected=text, actual=text, owner="actor")
    actors = {text: [[result("G", reason=text, feedback=(found,))]] * 2, "b": ["P", "P"]}
    write_run(tmp_path / "run", actors, traces=0, title=text)
    for command in "report", "verify":
        printed = playcall(tmp_path, command, "run").stdout
        assert "[bold]x\\x1b]0;title" in printed
        assert not {*"\x1b\x07\u202e"} & {*printed}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [([".."], "is not a run directory"), (["run", "--baseline", "z"], "no actor 'z'; it has a")],
)
def test_a_mistake_is_named(tmp_path, arguments, words):
    write_run(tmp_path / "run", {"a": ["P"]})
    done = playcall(tmp_path, "report", *arguments)
    assert (done.returncode, done.stdout) == (1, "")
    assert words in done.stderr


def test_the_figures_are_printed_even_if_the_page_cannot_be_written(tmp_path):
    (write_run(tmp_path / "run", {"a": ["P"]}) / "report.html").mkdir()
    done = playcall(tmp_path, "report", "run")
    assert "1/1" in done.stdout
    assert "the page cannot be written" in done.stderr
    assert [it.name for it in (tmp_path / "run").glob("report*")] == ["report.html"]


def test_verify_exits_2_for_bad_or_missing_evidence(tmp_path):
    edit(
        write_run(tmp_path / "run", {"a": ["F"]}) / "run.json", lambda it: it.update(verdict="pass")
    )
    done = playcall(tmp_path, "verify", "run")
    assert (done.returncode, done.stderr) == (2, "")
    assert "FAILED  verdicts" in done.stdout
    done = playcall(tmp_path, "verify", "nowhere", "--json")
    assert (done.returncode, json.loads(done.stdout)["shareSafety"]["status"]) == (2, "blocked")


def test_ten_times_the_trials_take_little_more_memory(tmp_path):
    # A child inherits its parent's peak, so a small process stands between.
    measure = (
        "import resource, subprocess, sys;"
        "subprocess.run([sys.executable, '-m', 'playcall', 'report', sys.argv[1]], check=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )

    def peak(trials):
        run = large_run(tmp_path / str(trials), cases=trials // 2, repeats=1)
        return int(subprocess.check_output([sys.executable, "-c", measure, run]).split()[-1])

    assert peak(20_000) <= 1.5 * peak(2_000)
