"""`eval --validate`."""

import json
import subprocess
import sys

from tests.harness import suites
from tests.harness.labs import environment, playcall_eval, write_lab
from tests.support.docs import blocks


def test_each_flawed_case_is_named_and_no_agent_is_needed(tmp_path):
    cases = [
        {"id": "sound", "check": "test -e a", "solution": "touch a"},
        {"id": "spoken", "successText": "42", "solution": "echo 42"},
        {"id": "strict", "check": "test -e b", "solution": "touch a"},
        {"id": "lax", "check": "true", "solution": "touch a"},
        {"id": "broken", "check": "no-such-runner", "solution": "touch a"},
        {"id": "open", "check": "test -e a"},
        {"id": "graded", "solution": "touch a"},
    ]
    absent = {"type": "agent", "agent": {"adapter": "command", "command": ["no-such-agent"]}}
    cases = [{"goal": "Go.", **case} for case in cases]
    review = {"scorer": {"agent": absent["agent"], "rubric": "Is it good?"}}
    write_lab(tmp_path, absent, cases=cases, scenario={"mode": "dry-run"}, review=review)
    done = playcall_eval(tmp_path, "lab.yaml", "--validate", "--json")
    found = json.loads(done.stdout)
    assert (done.returncode, found["ok"], found["unsolved"]) == (2, False, ["open"])
    assert [(flaw["case"], flaw["problem"]) for flaw in found["flaws"]] == [
        ("strict", "fails its solution"),
        ("lax", "passes with no work"),
        ("broken", "cannot be run by oracle"),
        ("broken", "cannot be run by nop"),
        ("graded", "has no check"),
    ]


def test_the_manuals_suite_is_valid(tmp_path):
    (tmp_path / suites.humaneval(tmp_path)["path"]).rename(tmp_path / "HumanEval.jsonl.gz")
    (tmp_path / "lab.yaml").write_text(blocks("docs/suites.md", "yaml")[0])
    done = playcall_eval(tmp_path, *blocks("docs/suites.md", "sh")[0].split()[2:])
    assert (done.returncode, done.stdout[:17]) == (0, "Valid: in 1 case,"), done.stderr
    program = [sys.executable, "-c", blocks("docs/suites.md", "python")[0]]
    subprocess.run(program, cwd=tmp_path, env=environment(tmp_path), check=True)
    assert (tmp_path / "predictions/oracle.1.jsonl").exists()
    assert len(list(tmp_path.glob("trajectories/*.json"))) == 2
