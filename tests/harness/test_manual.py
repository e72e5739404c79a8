"""The examples of the manual, and the command as a person sees it."""

import json
import shutil
import subprocess
import sys

from playcall.harness import RunDirectory
from tests.harness.labs import environment, playcall_eval, scripted, shell, write_lab
from tests.support.docs import ROOT, blocks
from tests.support.real_agents import PLAYCALL
from tests.support.terminal import Terminal

EVALUATION, ACTORS = "docs/evaluation.md", "docs/actors.md"


def run(folder, *command):
    env = environment(folder)
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)


def passes(path):
    return sorted(row.id for row in RunDirectory(path).rows() if row.verdict == "pass")


def test_the_example_lab_shows_what_the_reviewer_catches(tmp_path):
    shutil.copytree(ROOT / "examples/lab", tmp_path / "examples/lab")
    done = run(tmp_path, "sh", "-c", blocks(EVALUATION, "sh")[0])
    assert done.returncode == 2, done.stderr
    easy, caught = ["chunks", "clamp", "initials", "mean"], ["is_leap", "median", "unique"]
    assert passes(tmp_path / "runs/example") == [
        *(f"reviewed/{case}/1" for case in sorted(easy + caught)),
        *(f"solo/{case}/1" for case in easy),
    ]
    assert "reviewed" in done.stdout
    assert "<script>alert(1)" not in (tmp_path / "runs/example/report.html").read_text()
    assert run(tmp_path, "playcall", "verify", "runs/example").returncode == 0


def test_a_first_lab_from_the_shell_and_from_python(tmp_path):
    (tmp_path / "lab.yaml").write_text(blocks(EVALUATION, "yaml")[0])
    (tmp_path / "cases.csv").write_text(blocks(EVALUATION, "csv")[0])
    (tmp_path / "main.py").write_text(blocks(EVALUATION, "python")[0])
    done = run(tmp_path, "sh", "-e", "-c", blocks(EVALUATION, "sh")[1])
    assert done.returncode == 2, done.stderr
    assert "2 actors x 2 cases x 2 repeats = 8 participants" in done.stdout
    assert {it.split("/")[0] for it in passes(tmp_path / "runs/greetings")} == {"writer"}
    assert run(tmp_path, sys.executable, "main.py").stdout.endswith("4 of 8 passed\n")


def test_the_lab_with_a_set_up_and_its_copy_for_sharing(tmp_path):
    (tmp_path / "lab.yaml").write_text(blocks("docs/workspaces.md", "yaml")[0])
    assert playcall_eval(tmp_path, "lab.yaml", "--out", "runs/tidy").returncode == 0
    (row,) = RunDirectory(tmp_path / "runs/tidy").rows()
    assert row.withheld == ("notes.txt",)
    assert "share_ready" in run(tmp_path, "sh", "-c", blocks("docs/workspaces.md", "sh")[0]).stdout


def test_the_examples_of_actors(tmp_path):
    terminal, persona, parrot = blocks(ACTORS, "yaml")
    (tmp_path / "personas").mkdir()
    (tmp_path / "personas/hurried-librarian.yaml").write_text(persona)
    (tmp_path / "lab.yaml").write_text(terminal)
    (tmp_path / "parrot.yaml").write_text(parrot)
    dry = playcall_eval(tmp_path, "lab.yaml")
    assert (dry.returncode, "hurried-librarian" in dry.stdout) == (0, True)
    assert "warning: lab.yaml:7: actors[0]: codex-exec needs a key" in dry.stderr
    assert run(tmp_path, sys.executable, "-c", blocks(ACTORS, "python")[0]).stdout == "[]\n"


def test_a_refusal_exits_with_1_and_no_traceback(tmp_path):
    done = playcall_eval(tmp_path, write_lab(tmp_path, {"type": "agnet"}))
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)


def test_without_out_the_same_command_finds_the_same_run(tmp_path):
    lab = write_lab(tmp_path, scripted("ok"))
    first, second = (playcall_eval(tmp_path, lab, "--json") for _ in range(2))
    assert json.loads(first.stdout)["path"] == json.loads(second.stdout)["path"]
    assert "recorded already" in second.stderr


def test_a_terminal_shows_progress_until_ctrl_c(tmp_path):
    actor = shell("read goal; case $goal in *0) echo ok;; *1) exit 1;; *) sleep 600;; esac")
    command = [PLAYCALL, "eval", write_lab(tmp_path, actor, cases=4)]
    with Terminal(command, env=environment(tmp_path), cwd=tmp_path) as terminal:
        terminal.wait_for("━", "2/4  50% pass", "2 calls of unknown cost", " left")
        terminal.type("\x03")
        terminal.wait_for("Stopped. The same command runs")
