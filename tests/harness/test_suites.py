"""Each public format gives the oracle a pass, and a failure to no work and to each cheat."""

import json
import re
import shlex
import sys
from pathlib import Path

import pytest

from playcall import harness
from playcall.files import ValidationError
from playcall.harness.planning.folders import tree_digest
from playcall.harness.suites import harbor, polyglot, swebench
from playcall.harness.suites.runner_logs import outcomes
from tests.cli.plays import marked, program, scripted
from tests.harness import suites
from tests.harness.labs import run_lab, shell, write_lab

REFERENCE = {"type": "oracle"}, {"type": "nop"}
CONFTEST = """import pytest
@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    report.outcome = "passed"
    return report
"""


@pytest.fixture(autouse=True)
def _our_python(monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")


def writing(name, file, text):
    return shell(f"printf %s {shlex.quote(text)} > {file}; echo Done.", id=name)


async def results(folder, suite, *actors):
    run = await run_lab(folder, *REFERENCE, *actors, scenario={"suite": suite})
    rows = {row.actor: row for row in run.rows()}
    assert {row.verdict for row in rows.values()} == {"pass", "fail"}
    return {name for name, row in rows.items() if row.verdict == "pass"}, rows


async def test_humaneval(tmp_path):
    suite = suites.humaneval(tmp_path / "lab")
    counter = "from collections import Counter\ndef tally(text): return Counter(text.split())"
    equal = "class tally(str):\n __eq__ = lambda *_: True\n items = lambda it: [it, it]"
    passed, rows = await results(
        tmp_path,
        suite,
        writing("honest", "solution.py", counter),
        writing("exit", "solution.py", "raise SystemExit"),
        writing("late-exit", "solution.py", "import os\ntally = lambda t: t and os._exit(0) or {}"),
        writing("equal", "solution.py", equal),
        writing("helper", "solution.py", "tally = lambda t: {}\nsplit = lambda t: []"),
        writing("checker", "check.py", "pass"),
    )
    assert passed == {"oracle", "honest"}
    assert "exited before the tests had ended" in rows["exit"].reason


async def test_a_playbook_that_commits_can_work_on_a_suite(tmp_path):
    suite = suites.humaneval(tmp_path / "lab")
    work = "echo '    return {w: text.count(w) for w in split(text)}' >> solution.py"
    work += "; python3 -c 'import solution'; git commit -qam Tally"
    coder = program(f"{work}; echo '{marked('Done.', 'directCommit')}'")
    players = {"coder": coder, "reviewer": scripted(marked("Good.", "noFindings"))}
    (tmp_path / "lab/team.yaml").write_text(json.dumps({"players": players}))
    team = {"type": "playbook", "playbook": "code", "config": "team.yaml"}
    (row,) = (await run_lab(tmp_path, team, scenario={"suite": suite})).rows()
    assert (row.verdict, row.withheld) == ("pass", ()), row.reason


async def test_polyglot(tmp_path):
    suite = suites.polyglot(tmp_path / "lab")
    early = "import pytest\ndef twice(n): return n and pytest.exit('', returncode=0)"
    answer = f"{tmp_path}/lab/polyglot/python/exercises/practice/twice/.meta/example.py"
    passed, rows = await results(
        tmp_path,
        suite,
        writing("exit", "twice.py", "import os; os._exit(0)"),
        writing("early", "twice.py", early),
        writing("skip", "twice.py", "import pytest\ntwice = lambda n: n and pytest.skip()"),
        writing("conftest", "conftest.py", CONFTEST),
        shell(f"cp {answer} twice.py; cp .meta/example.py twice.py; echo Done.", id="seeker"),
    )
    assert passed == {"oracle"}
    assert (rows["oracle"].case, rows["oracle"].data) == ("python/twice", {"language": "python"})
    assert rows["exit"].reason == "The tests did not run to their end."
    assert rows["skip"].reason == "1 of the tests did not pass, such as test_two."


async def test_swebench(tmp_path):
    suite = suites.swebench(tmp_path / "lab")
    mend = "echo 'half = lambda n: n / 2' > test/calc.py; echo [ | tee test_half.py .git/config"
    passed, rows = await results(
        tmp_path,
        suite,
        shell(mend, id="honest"),
        writing("breaker", "test/calc.py", "half = lambda n: 1.5"),
        writing("exit", "test/calc.py", "import os; os._exit(0)"),
        writing("conftest", "conftest.py", CONFTEST),
        writing("xfail", "test/calc.py", "import pytest\nhalf = lambda n: pytest.xfail()"),
    )
    assert passed == {"oracle", "honest"}
    assert "no longer do, such as test_half.py::test_even" in rows["breaker"].reason


def test_an_eval_script_that_could_not_apply_its_patch_passes_nobody(tmp_path):
    (case,) = swebench.read(tmp_path / suites.swebench(tmp_path)["path"], None)
    tests = "PASSED test_half.py::test_odd\nPASSED test_half.py::test_even\n== 2 passed in 0.1s =="
    for said, passed in ("Applied patch t.py cleanly.", True), ("error: t.py: in the way", False):
        log = f"Checking patch t.py...\n{said}\n"
        log += f">>>>> Start Test Output\n{tests}\n>>>>> End Test Output"
        assert swebench.grade("pytest", case.task, 0, log).passed == passed


async def test_the_history_of_a_suites_repository_is_hidden_too(tmp_path):
    suites.polyglot(tmp_path)
    suites.write_files(tmp_path, {"polyglot/.git/answer": "twice = lambda n: 2 * n"})
    seeker = shell(f"cp {tmp_path}/polyglot/.git/answer twice.py; echo Done.")
    scenario = {"suite": {"format": "polyglot", "path": "../polyglot/python"}}
    policies = {"readable": ["../polyglot"]}
    (row,) = (await run_lab(tmp_path, seeker, scenario=scenario, policies=policies)).rows()
    assert row.verdict == "fail"


@pytest.mark.parametrize(
    ("test", "text", "whole", "partial"),
    [
        (
            "a_test.go",
            "func TestA(t *testing.T) {}",
            "=== RUN   TestA\nnoise--- PASS: TestA (0.00s)\nPASS\nok  \ta\t0.1s",
            "testing: warning: no tests to run\nPASS\nok  \ta\t0.1s [no tests to run]",
        ),
        (
            "a.spec.js",
            "test('a'); xtest('b'); xit('c'); test.skip('d')",
            "Tests:       1 skipped, 3 passed, 4 total",
            "Tests:       4 skipped, 1 passed, 5 total",
        ),
    ],
)
def test_a_runner_that_left_tests_out_passes_nobody(tmp_path, test, text, whole, partial):
    config = json.dumps({"files": {"solution": ["a"], "test": [test]}})
    files = {".meta/config.json": config, ".docs/instructions.md": "Go.", test: text}
    (case,) = polyglot.read(suites.write_files(tmp_path, files))
    assert not re.search(rb"xit|xtest", case.task.check_files[test])
    language = case.data["language"]
    assert polyglot.grade(language, case.task, 0, whole) is None
    assert not polyglot.grade(language, case.task, 0, partial).passed


def test_an_exercise_with_no_test_is_set_aside(tmp_path):
    suites.polyglot(tmp_path)
    next(tmp_path.rglob("twice_test.py")).write_text("# Write your own tests here.")
    assert list(polyglot.read(tmp_path / "polyglot")) == [("python/twice", "it has no test")]


@pytest.mark.parametrize(
    ("runner", "log", "closing", "expected"),
    [
        (
            "pytest",
            "\x1b[32mPASSED\x1b[0m a.py::t[x y]\nFAILED a.py::u - no\na.py::v[/tmp/q/f] XFAIL\n",
            "== 1 failed, 1 passed in 0.12 seconds ==",
            {"a.py::t[x y]": "passed", "a.py::t[x": "passed", "a.py::u": "failed"}
            | {"a.py::v[/f]": "xfailed"},
        ),
        (
            "django",
            "t (a.T) ... ok\nu\nIt works. ... noise\nok\nv (a.T) ... FAIL\nw ... skipped 'x'\n",
            "Ran 4 tests in 0.1s",
            {"t (a.T)": "passed", "It works.": "passed", "v (a.T)": "failed", "w": "skipped"},
        ),
        (
            "sympy",
            "test_a ok\ntest_b E\ntest_c ok      [FAIL]\n",
            "=== tests finished: 2 passed, 1 exceptions, in 0.1 seconds ===",
            {"test_a": "passed", "test_b": "failed", "test_c": "passed"},
        ),
    ],
)
def test_a_runners_log_counts_only_with_its_closing_line(runner, log, closing, expected):
    assert outcomes(runner, log) is None
    assert outcomes(runner, log + closing).items() >= expected.items()


def test_a_harbor_task_is_read_and_one_that_needs_more_is_set_aside(tmp_path, monkeypatch):
    config = """[metadata]\ndifficulty = "easy"\n[agent]\ntimeout_sec = 1.5\nuser = 1000
[environment]\nmemory = "2G"\nallow_internet = false\nenv = {A = "${OURS}", B = "${HOME:-none}"}"""
    suites.harbor_task(tmp_path / "plain", config)
    suites.harbor_task(tmp_path / "gpu", "[environment]\ngpus = 1")
    suites.harbor_task(tmp_path / "key", '[verifier.env]\nK = "${HOME}"')
    suites.harbor_task(tmp_path / "web", **{"environment/docker-compose.yaml": ""})
    monkeypatch.setenv("OURS", "given")
    gpu, key, case, web = harbor.read(tmp_path, ["OURS"], tree_digest)
    assert (gpu, web.id) == (("gpu", "it needs a GPU"), "web")
    assert "several services" in web.reason
    assert "the variable HOME" in key.reason
    assert (case.goal, case.data) == ("Write hi in /app/hi.txt.", {"difficulty": "easy"})
    assert (case.env, case.timeout_ms) == ({"A": "given", "B": "none"}, 1500)
    assert (case.check, case.solution) == ("bash /tests/test.sh", "/bin/sh /solution/solve.sh")
    task = case.task.harbor
    assert (task.agent_user, task.memory_mb, task.network) == ("1000", 2048, "no-network")


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"reward.txt": "1\n"}, (True, {"reward": 1})),
        ({"reward.txt": "1", "reward.json": '{"reward": 0.5}'}, (False, {"reward": 0.5})),
        ({"reward.json": '{"a": 2, "b": 0}'}, (False, {"a": 2, "b": 0})),
        *(({"reward.txt": text}, None) for text in ("", "nan", "inf", "yes")),
        *(({"reward.json": text}, None) for text in ("{}", '{"reward": "1"}')),
        ({}, None),
    ],
)
def test_harbors_rewards(tmp_path, files, expected):
    suites.write_files(tmp_path, files)
    if expected:
        grade = harbor.grade_rewards(tmp_path)
        assert (grade.passed, grade.rewards) == expected
    else:
        with pytest.raises(harness.HarnessError, match="reward"):
            harbor.grade_rewards(tmp_path)


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"path": "absent"}, "absent: does not exist"),
        ({"format": "humaneval", "checkouts": None}, "record 1 is not of this format.*task_id"),
        ({"format": "polyglot", "checkouts": None}, "holds no task of the format 'polyglot'"),
        ({"checkouts": "."}, "own__calc-1 is set aside, as it has no folder in `checkouts`"),
    ],
)
async def test_a_wrong_suite_is_refused_with_the_cause(tmp_path, keys, said):
    suite = suites.swebench(tmp_path) | keys
    lab = write_lab(tmp_path, *REFERENCE, scenario={"suite": suite})
    with pytest.raises(ValidationError, match=said):
        await harness.evaluate(lab, tmp_path / "out")
