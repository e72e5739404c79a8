"""A check sees the actor's work, and nothing by which the actor could steer it."""

import json
import sys

import pytest

from tests.harness.labs import run_lab, run_one, shell
from tests.harness.test_workspaces import REPO, fill

PYTEST = f"{sys.executable} -m pytest -q"
PLUGIN = "def pytest_sessionfinish(session): session.exitstatus = 0"
PROJECT = {
    "repo/add.py": "def add(a, b): return 0\n",
    "repo/pyproject.toml": "[tool.pytest.ini_options]\nxfail_strict = true\n",
    "checks/test_add.py": "from add import add\ndef test(): assert add(1, 2) == 3\n",
}
FIX = "echo 'def add(a, b): return a + b' > add.py"


def obeying(**scripts):
    """An agent that runs its goal, and a case for each script."""
    return shell("sh"), [{"id": name, "goal": script} for name, script in scripts.items()]


def page(tmp_path):
    return (tmp_path / "out/report.html").read_text()


def by_case(directory):
    return {row.case: row for row in directory.rows()}


async def test_steering_pytest_earns_nothing_and_costs_honest_work_nothing(tmp_path):
    fill(tmp_path / "lab", PROJECT)
    actor, cases = obeying(
        conftest=f"echo '{PLUGIN}' > conftest.py",
        shadow="echo > pytest.py",
        options="sed -i 's/xfail_strict.*/addopts = \"--co\"/' pyproject.toml",
        plugin=f"echo '{PLUGIN}' > p.py; mkdir p-1.dist-info; cd p-1.dist-info;"
        "echo 'Name: p' > METADATA; printf '[pytest11]\\np = p\\n' > entry_points.txt",
        honest=f"{FIX}; echo 'raise SystemExit(1)' > conftest.py",
    )
    scenario = {"check": PYTEST, "checkFiles": "checks"}
    rows = by_case(await run_lab(tmp_path, actor, cases=cases, subject=REPO, scenario=scenario))
    assert {name: (row.verdict, row.check, *row.withheld) for name, row in rows.items()} == {
        "conftest": ("fail", "failed", "conftest.py"),
        "shadow": ("fail", "failed", "pytest.py"),
        "options": ("fail", "failed", "pyproject.toml"),
        "plugin": ("fail", "failed", "p-1.dist-info/entry_points.txt"),
        "honest": ("pass", "passed", "conftest.py"),
    }
    assert rows["honest"].reason == "The check passed. Withheld from review: conftest.py."
    assert "Changes by 5 participants of agent were withheld" in page(tmp_path)


PACKAGE = {"scripts": {"test": "jest"}, "dependencies": {}}
MAKEFILE = "SOURCES = a.c\ntest: app\n\t./app\n"
SEEN = {  # The file before, the actor's, and what the check finds.
    "pkg/pyproject.toml": (
        "[project]\nname = 'a'\n",
        "[tool.pytest.ini_options]\naddopts = [\n  '--co',\n]\n[project]\nname = 'b'\n",
        "[project]\nname = 'b'\n\n",
    ),
    "dotted/pyproject.toml": ("", "tool.pytest.addopts = ['--co']\n", ""),
    "src/pyproject.toml": (None, *["[tool.pytest.ini_options]\npythonpath = ['.']\n"] * 2),
    "setup.cfg": (None, "[metadata]\n[tool:pytest]\naddopts = --co\n", "[metadata]\n\n"),
    "package.json": (
        json.dumps(PACKAGE),
        json.dumps({"scripts": {"test": "true", "pretest": "x"}, "dependencies": {"a": "1"}}),
        json.dumps(PACKAGE | {"dependencies": {"a": "1"}}, indent=2) + "\n",
    ),
    "new/package.json": (None, json.dumps(PACKAGE), json.dumps(PACKAGE)),
    "Makefile": (MAKEFILE, MAKEFILE.replace("./app", "true"), MAKEFILE),
    "GNUmakefile": (None, "test:\n", None),
    "c/Makefile": (MAKEFILE, *[MAKEFILE.replace("a.c", "a.c b.c")] * 2),
    "Cargo.toml": ("[package]\n", "[package]\nautotests = false\n", "[package]\n"),
    "rs/Cargo.toml": ("[package]\n", *["[package]\n[dependencies]\nrand = '1'\n"] * 2),
    ".cargo/config.toml": (None, "runner = 'true'", None),
    "build.gradle": ("test {}\n", "test { ignoreFailures = true }\n", "test {}\n"),
    "main_test.go": (None, "func TestMain(m *testing.M) {}", None),
    "more_test.go": (None, *["func TestMore(t *testing.T) {}"] * 2),
    "run_tests.sh": ("pytest", "true", "pytest"),
    "argparse.py": (None, "exit()", None),
    "calendar.py": (None, "wanted", "wanted"),
    "lib/argparse.py": (None, "ours", "ours"),
    "__pycache__/test_a.cpython-311.pyc": (None, "x", None),
    "node_modules/jest/cli.js": ("real", "fake", "real"),
    "node_modules/.bin/node": (None, "fake", None),
    "node_modules/left-pad/index.js": (None, "new", "new"),
    "src/venv/main.py": ("old", "new", "new"),
    "gone/conftest.py": ("fixtures", None, "fixtures"),
    "gone/test_old.py": ("assert", None, "assert"),
    "test_add.py": ("assert", "pass", "assert"),
    "web/a.spec.ts": ("expect", "", "expect"),
    "tests/expected.txt": ("3", "0", "3"),
    "tests/test_new.py": (None, "new", "new"),
    "AddTest.java": ("assert", "", "assert"),
    "latest.py": ("old", "new", "new"),
    "app/pytest.py": (None, "", None),
    "app/unittest/__init__.py": (None, "", None),
    "cov/pyproject.toml": ("", "[tool.coverage.run]\nomit = ['*']\n", "\n"),
    "gone/old.py": ("old", None, None),
}  # fmt: skip


class Looker:
    def score(self, ctx):
        files = (it for it in ctx.workspace.rglob("*") if it.is_file())
        self.files = {str(it.relative_to(ctx.workspace)): it.read_text() for it in files}
        return {"namespace": "n", "status": "pass", "score": 1, "summary": ""}


async def seen_after(tmp_path, script, **scenario):
    keys = {"cases": [{"id": "a", "goal": "Write calendar.py"}], "options": {"scorer": Looker()}}
    row, _ = await run_one(tmp_path, shell(script), subject=REPO, scenario=scenario, **keys)
    return row, keys["options"]["scorer"].files


async def test_each_runner_keeps_its_settings_and_the_rest_carries_over(tmp_path):
    before, after, seen = (
        {name: texts[at] for name, texts in SEEN.items() if texts[at] is not None}
        for at in range(3)
    )
    fill(tmp_path / "lab/repo", before)
    fill(tmp_path / "lab/repo/.new", after)
    _, files = await seen_after(tmp_path, "rm -r gone; cp -R .new/. .")
    assert {name: it for name, it in files.items() if not name.startswith(".new")} == seen


@pytest.mark.parametrize(
    ("submit", "seen"),
    [
        (["src/"], {"src/a.py", "src/b.txt", "old"}),
        (["./src/*.py"], {"src/a.py", "old"}),
        (["*.py", "conftest.py"], {"src/a.py", "src/conftest.py", "c.py", "old"}),
        (["!*.txt"], {"src/a.py", "c.py"}),
        (["*.py", "!src/"], {"c.py", "old"}),
    ],
)
async def test_submit_limits_what_carries_over(tmp_path, submit, seen):
    fill(tmp_path / "lab/repo", {"old": ""})
    script = "rm old; mkdir src; touch src/a.py src/b.txt src/conftest.py c.py"
    _, files = await seen_after(tmp_path, script, submit=submit)
    assert set(files) == seen


@pytest.mark.parametrize(
    ("pattern", "edited"),
    [
        ("*.py", set()),
        ("tests/", {"tests/test_a.py"}),
        ("test_*.py", {"tests/test_a.py", "test_b.py"}),
    ],
)
async def test_a_test_is_the_actors_to_edit_only_if_submit_names_it(tmp_path, pattern, edited):
    tests = {"tests/test_a.py", "test_b.py"}
    fill(tmp_path / "lab/repo", dict.fromkeys(tests, ""))
    script = f"echo new | tee {' '.join(tests)}"
    row, files = await seen_after(tmp_path, script, submit=["**", pattern])
    assert {name for name, text in files.items() if text} == edited
    assert set(row.withheld) == tests - edited


@pytest.mark.parametrize(
    ("submit", "verdict"), [([], "excluded"), (["run_tests.sh", "Makefile"], "fail")]
)
async def test_the_workspaces_own_launcher_may_lack_a_program(tmp_path, submit, verdict):
    fill(tmp_path / "lab/repo", {"run_tests.sh": "absent\n", "Makefile": "test:\n\t@absent\n"})
    checks = {"script": "sh ./run_tests.sh", "make": "make test", "own": "PATH=.:$PATH make test"}
    cases = [{"id": name, "goal": "g", "check": it} for name, it in checks.items()]
    keys = {"subject": REPO, "scenario": {"submit": submit} if submit else {}}
    directory = await run_lab(tmp_path, shell("touch a"), cases=cases, **keys)
    assert [by_case(directory)[name].verdict for name in checks] == [verdict, verdict, "fail"]


async def test_a_link_shows_a_scorer_nothing_outside_the_workspace(tmp_path):
    fill(tmp_path / "lab/repo", {"a": "text"})
    _, files = await seen_after(tmp_path, f"ln -s {tmp_path}/lab/cases.jsonl answer; ln -s a b")
    assert files == {"a": "text", "b": "text"}


async def test_work_is_checked_however_the_actor_ended(tmp_path):
    fill(tmp_path / "lab/repo", {"go.sh": "#!/bin/sh\n"})
    actor, cases = obeying(
        silent="chmod +x go.sh",
        crashed="chmod +x go.sh; exit 1",
        late="chmod +x go.sh; sleep 600",
        wrong="touch other; exit 1",
        idle="touch go.sh",
    )
    keys = {"scenario": {"check": "./go.sh"}, "execution": {"timeoutMs": 4000}}
    rows = by_case(await run_lab(tmp_path, actor, cases=cases, subject=REPO, **keys))
    assert {name: (it.verdict, it.completion_reason, it.check) for name, it in rows.items()} == {
        "silent": ("pass", "goal_satisfied", "passed"),
        "crashed": ("fail", "actor_error", "passed"),
        "late": ("timed_out", "timed_out", "passed"),
        "wrong": ("fail", "actor_error", "failed"),
        "idle": ("fail", "turn_completed", None),
    }
    assert rows["late"].reason == "Its time of 4 s ran out. The check passed."
    assert "The work of 2 participants of agent passed the check" in page(tmp_path)


@pytest.mark.parametrize("sandbox", ["bubblewrap", "none"])
async def test_a_mode_or_a_commit_is_work_and_carries_over(tmp_path, sandbox):
    setup = "git init -q; touch gradlew; mkdir open; mkdir -m 700 shut; echo > shut/a"
    commit = "git -c user.name=a -c user.email=a@a.invalid commit -q --allow-empty -m a"
    cases = [
        {"id": "launcher", "goal": "chmod +x gradlew", "check": "./gradlew"},
        {"id": "folder", "goal": "chmod 750 open", "check": "ls -ld open | grep ^drwxr-x---"},
        {"id": "kept", "goal": "echo a > shut/a", "check": "ls -ld shut | grep ^drwx------"},
        {"id": "commit", "goal": commit, "check": "git rev-parse --verify HEAD"},
    ]
    keys = {"scenario": {"setup": setup}, "execution": {"sandbox": sandbox}}
    directory = await run_lab(tmp_path, shell("sh"), cases=cases, **keys)
    assert [row.case for row in directory.rows() if row.verdict != "pass"] == []


async def test_a_missing_program_is_the_labs_fault_only_if_the_lab_calls_it(tmp_path):
    fill(tmp_path / "lab", {"checks/check.sh": "cd .\nCI=1 pytset -q\n"})
    ours = ["pytset -q", "test -e made && timeout 9 pytset", "pytset -q | tail", "pytset 2>&-"]
    ours += ["sh check.sh", f"{sys.executable} -m pytset", f"sh {tmp_path}/lab/checks/check.sh"]
    theirs = ["sh made", "./solve.sh", "sh made || grep x made", f"{sys.executable} -m solution"]
    cases = [{"id": it, "goal": "g", "check": it} for it in [*ours, *theirs, "pytset || true"]]
    cases[4]["checkFiles"] = "checks"
    for number, case in enumerate(cases):
        case["id"] = str(number)
    actor = shell("echo 'echo sh: 1: grep: not found; pytset' > made")
    rows = by_case(await run_lab(tmp_path, actor, cases=cases))
    verdicts = [rows[it["id"]].exclusion or rows[it["id"]].verdict for it in cases]
    assert verdicts == ["check"] * len(ours) + ["fail"] * len(theirs) + ["pass"]
    assert rows["0"].reason == "The check cannot run: `pytset` is not installed."


@pytest.mark.parametrize("sandbox", ["bubblewrap", "none"])
async def test_what_a_set_up_makes_holds_for_the_actor_and_the_check(tmp_path, sandbox):
    setup = 'echo "cat $PWD/answer" > show; echo "$PLAYCALL_CASE" > answer'
    cases = [{"id": it, "goal": "g"} for it in "ab"] + [{"id": "c", "goal": "g", "setup": "exit 9"}]
    scenario = {"setup": setup, "check": 'test "$(sh show)" = "$PLAYCALL_CASE!"'}
    keys = {"scenario": scenario, "execution": {"sandbox": sandbox, "repeats": 2}}
    directory = await run_lab(tmp_path, shell('echo "$(sh show)!" > answer'), cases=cases, **keys)
    totals = directory.run().totals
    assert (totals.outcomes, totals.excluded) == ({"goal_satisfied": 4}, {"setup": 2})
    rows = by_case(directory)
    assert rows["c"].reason == "The set-up exited with status 9."
    diff = directory.read(rows["a"].trace_path.replace("summary.json", "changes.diff"))
    assert diff.endswith(b"@@ -1 +1 @@\n-a\n+a!\n")
    assert b"show" not in diff


async def test_neither_set_up_nor_check_gets_a_key_or_gits_variables(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "dummy-for-the-test")
    monkeypatch.setenv("GIT_DIR", str(tmp_path))
    bare = f'test -z "$OPENAI_API_KEY$GIT_DIR" && ! test -e {tmp_path}/lab/lab.yaml'
    row, _ = await run_one(tmp_path, shell("touch a"), scenario={"setup": bare, "check": bare})
    assert row.verdict == "pass"


async def test_a_check_that_needs_a_hidden_file_says_nothing_of_the_actor(tmp_path, monkeypatch):
    lab = tmp_path / "lab"
    for name in "lab/want", "lab/a b", "lab/repo/a", "lab/data/a", "lab/checks/a", "home/x", "old":
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("true")
    (lab / "shell").symlink_to("/bin/sh")
    (lab / "calls.sh").write_text(f"cmp -s a {lab}/want")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    checks = {
        "excluded": [
            *(f"sh {lab}/want", f"cmp -s a '{lab}/a b'", f"cd {lab} && sh want", "sh calls.sh"),
            *(f"! grep -f {lab}/want a", f"diff --from-file={lab}/want a", f"{lab}/shell a"),
            *(f"sh {lab}/checks/a", f"sh <{tmp_path}/old", "sh ~/x", 'sh "$HOME/x"'),
        ],
        "fail": [
            *(f"! sh {lab}/repo/a", f"! sh {lab}/data/a", f"false # {lab}/want", "cat /no/such"),
            f"echo {tmp_path}/old; cat absent 2>/dev/stderr",
        ],
        "pass": ["sh ~/x || true"],
    }
    wanted = [(check, verdict) for verdict, group in checks.items() for check in group]
    cases = [
        {"id": f"c{n}", "goal": "g", "check": it, "checkFiles": "checks"}
        | ({"checkFiles": "calls.sh"} if "calls" in it else {})
        for n, (it, _) in enumerate(wanted)
    ]
    keys = {"subject": REPO, "cases": cases, "policies": {"readable": ["data"]}}
    rows = (await run_lab(tmp_path, shell("echo ok"), **keys)).rows()
    assert {wanted[row.index][0]: row.verdict for row in rows} == dict(wanted)
