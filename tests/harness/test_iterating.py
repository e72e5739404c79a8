"""Choosing cases, adding to a run, rescoring and comparing. `calls` counts the agents' work."""

import json
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from playcall import PlaycallError, harness
from playcall.harness import RunDirectory
from tests.harness.labs import (
    UNCONFINED,
    all_text,
    environment,
    run_lab,
    run_one,
    scripted,
    shell,
    write_lab,
)
from tests.support.docs import blocks
from tests.support.processes import wait_for_pids, wait_until, wait_until_gone
from tests.support.real_agents import PLAYCALL


def counting(folder, work="echo $PLAYCALL_CASE > answer", name="a"):
    return shell(f"echo {name}/$PLAYCALL_CASE >> {folder}/calls; {work}; echo ok", id=name)


def calls(folder):
    """Those since the last look."""
    (path := folder / "calls").touch()
    found = sorted(path.read_text().split())
    path.unlink()
    return found


def verdicts(directory):
    return {row.id: row.verdict for row in directory.rows()}


def command(folder, *words):
    words = [PLAYCALL, *map(str, words)]
    return subprocess.run(
        words, cwd=folder, env=environment(folder), capture_output=True, text=True
    )


def test_a_repeat_a_rescoring_and_a_comparison_call_no_agent_for_work_that_is_done(tmp_path):
    def lab(check, repeats):
        execution = {"repeats": repeats, **UNCONFINED}
        write_lab(
            tmp_path, counting(tmp_path), cases=2, scenario={"check": check}, execution=execution
        )

    def run(*words, code):
        done = command(tmp_path, *words)
        assert done.returncode == code, done.stderr
        return done

    lab("grep -q c0 answer", 1)
    first = json.loads(run("eval", "lab.yaml", "--json", code=2).stdout)["path"]
    assert calls(tmp_path) == ["a/c0", "a/c1"]
    lab("grep -q c0 answer", 2)
    again = json.loads(run("eval", "lab.yaml", "--json", code=2).stdout)
    assert (again["path"], again["totals"]["verdicts"]) == (first, {"pass": 2, "fail": 2})
    assert calls(tmp_path) == ["a/c0", "a/c1"]

    lab("grep -q c answer", 2)
    assert "playcall rescore" in run("eval", "lab.yaml", code=1).stderr
    run("rescore", first, "--out", "mended", code=0)
    found = json.loads(run("report", first, "mended", "--json", code=0).stdout)
    (change,) = found["pairs"][0]["changes"]
    assert (change["case"], change["baseline"]["passed"], change["actor"]["passed"]) == ("c1", 0, 2)
    assert "differ in the check" in " ".join(found["warnings"])
    assert "c1" in Path(found["page"]).read_text()
    run("eval", "lab.yaml", "--out", "mended", code=0)
    assert calls(tmp_path) == []
    assert harness.verify_run(tmp_path / "mended").ok


def test_the_command_that_a_refusal_names_rescores_with_the_lab_that_was_refused(tmp_path):
    lab = write_lab(tmp_path, counting(tmp_path), scenario={"check": "false"}, execution=UNCONFINED)
    assert command(tmp_path, "eval", lab, "--out", "my run").returncode == 2
    (mended := lab.with_name("mended.yaml")).write_text(lab.read_text().replace("false", "true"))
    refusal = command(tmp_path, "eval", mended, "--out", "my run").stderr
    assert command(tmp_path, *shlex.split(refusal.split("`")[1])[1:]).returncode == 0
    assert command(tmp_path, "eval", mended, "--out", "my run").returncode == 0
    assert len(calls(tmp_path)) == 1


async def test_a_repeat_of_only_some_cases_is_reported_as_unfinished_for_that_reason(tmp_path):
    for repeats, limit in (1, None), (2, 1):
        lab = write_lab(tmp_path, scripted("Done."), cases=2, execution={"repeats": repeats})
        await harness.evaluate(lab, tmp_path / "out", limit=limit)
    warning = harness.summarize(tmp_path / "out").warning
    assert "results for 3 of 4" in warning
    assert "only some of its cases were chosen" in warning


@pytest.mark.parametrize("workers", [1, 2])
async def test_new_cases_and_actors_anywhere_in_the_lab_are_the_only_work(tmp_path, workers):
    a, b = counting(tmp_path), counting(tmp_path, name="b")
    x, y = ({"id": name, "goal": "g"} for name in "xy")
    keys = {"execution": {"repeats": 2, **UNCONFINED}, "options": {"workers": workers}}
    before = {
        row.id: row.trace_path for row in (await run_lab(tmp_path, a, cases=[x], **keys)).rows()
    }
    calls(tmp_path)
    rows = list((await run_lab(tmp_path, b, a, cases=[y, x], **keys)).rows())
    assert calls(tmp_path) == ["a/y", "a/y", "b/x", "b/x", "b/y", "b/y"]
    assert sorted(row.index for row in rows) == [*range(8)]
    assert len({row.trace_path for row in rows}) == 8
    assert before.items() <= {row.id: row.trace_path for row in rows}.items()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"actors": [scripted("no", id="a")]}, "in its actor 'a'"),
        ({"actors": [scripted("ok", id="b")]}, "no longer has the actor 'a'"),
        ({"cases": 1}, "'c1' differs or is gone"),
        ({"execution": {"repeats": 1}}, "fewer repeats"),
        ({"execution": {"repeats": 3, "timeoutMs": 9000}}, "in its settings"),
        ({"id": "other"}, "run of the lab 'lab'"),
    ],
)
async def test_rows_that_no_longer_hold_are_neither_mixed_in_nor_lost(tmp_path, change, message):
    keys = {"actors": [scripted("ok", id="a")], "cases": 2, "execution": {"repeats": 2}}

    async def run(actors, **keys):
        return await run_lab(tmp_path, *actors, **keys)

    before = all_text((await run(**keys)).path)
    with pytest.raises(PlaycallError, match=message):
        await run(**keys | change)
    assert all_text(tmp_path / "out") == before


async def test_choosing_cases(tmp_path):
    lab = write_lab(tmp_path, scripted("ok"), cases=30)

    async def cases(out, **choice):
        return {row.case for row in (await harness.evaluate(lab, tmp_path / out, **choice)).rows()}

    assert await cases("a", limit=2) == {"c0", "c1"}
    assert await cases("a", filter=["c2?", "c7"], limit=2) == {"c0", "c1", "c7", "c20"}
    few, more = await cases("b", sample=3), await cases("c", sample=8)
    assert (len(few), len(more), few < more) == (3, 8, True)
    assert await cases("d", sample=8, seed=1) != more
    for bad, message in ({"filter": "C*"}, "no case's id"), ({"limit": 0}, "1 or more"):
        with pytest.raises(PlaycallError, match=message):
            await cases("e", **bad)
    write_lab(tmp_path, scripted("ok"), cases=30, execution={"repeats": 2})
    grown = await harness.evaluate(lab, tmp_path / "a", limit=1)
    assert [row.case for row in grown.rows() if row.repeat == 2] == ["c0"]
    assert (grown.run().state, harness.verify_run(grown.path).ok) == ("stopped", True)


async def test_a_crash_runs_again_only_when_asked_and_the_report_says_so(tmp_path):
    actor = counting(tmp_path, f"test $PLAYCALL_CASE = c0 -o -e {tmp_path}/up || exit 1")
    keys = {"cases": 2, "execution": UNCONFINED}
    await run_lab(tmp_path, actor, **keys)
    (tmp_path / "up").touch()
    assert not (await run_lab(tmp_path, actor, **keys)).run().ok
    done = await run_lab(tmp_path, actor, options={"retry_errors": True}, **keys)
    assert (done.run().ok, calls(tmp_path)) == (True, ["a/c0", "a/c1", "a/c1"])
    assert "1 attempt whose agent crashed" in harness.summarize(done.path).warning


async def test_work_that_a_broken_scorer_left_unjudged_is_not_done_twice(tmp_path):
    (tmp_path / "lab").mkdir()
    keys = {"cases": 1, "execution": UNCONFINED, "review": {"scorer": {"ref": "s.py"}}}
    mended = "dict(namespace='n', status='pass', score=len(ctx.diff) > 0 and 1, summary='')"
    for result, verdict in ("typo", "excluded"), ("typo2", "excluded"), (mended, "pass"):
        (tmp_path / "lab/s.py").write_text(f"def score(ctx): return {result}")
        row, _ = await run_one(tmp_path, counting(tmp_path), **keys)
        assert row.verdict == verdict
    assert (row.score, calls(tmp_path)) == (1, ["a/c0"])


async def test_with_no_check_work_that_the_scorer_cannot_read_fails(tmp_path):
    class Reader:
        def score(self, ctx):
            json.loads((ctx.workspace / "answer.json").read_text())

    row, _ = await run_one(tmp_path, scripted("Done."), options={"scorer": Reader()})
    assert (row.verdict, row.feedback[0].summary) == ("fail", "The scorer broke.")
    with pytest.raises(PlaycallError, match="given from Python"):
        await harness.rescore(tmp_path / "out")


async def test_rescoring_in_the_sandbox_sees_the_very_work_and_its_first_ending(tmp_path):
    (repo := tmp_path / "lab/repo").mkdir(parents=True)
    for name, data in {"gone": b"x", "crlf": b"a\r\n", ".gitattributes": b"* text eol=lf"}.items():
        (repo / name).write_bytes(data)
    work = (
        r"rm gone; printf 'b\377 \r\n' >> crlf; printf '\0' > 'b n'; chmod +x 'b n'; ln -s crlf l"
    )
    same = r"! test -e gone && printf 'a\r\nb\377 \r\n' | cmp - l && test -x 'b n' -a -e made"
    actors = (
        shell(work, id="good"),
        shell(f"{work}; exit 1", id="crash"),
        shell("echo hi", id="idle"),
    )
    keys = {"subject": {"source": "workspace", "path": "repo"}}
    scenario = {"setup": "touch made", "check": "echo first; false"}
    await run_lab(tmp_path, *actors, scenario=scenario, **keys)
    write_lab(tmp_path / "lab", *actors, scenario=scenario | {"check": same}, **keys)
    done = await harness.rescore(tmp_path / "out")
    assert {row.actor: (row.verdict, row.check) for row in done.rows()} == {
        "good": ("pass", "passed"),
        "crash": ("fail", "passed"),
        "idle": ("fail", "failed"),
    }
    assert not any("first" in row.reason for row in done.rows())
    assert harness.verify_run(done.path).ok
    next(done.path.glob("participants/*/changes.patch")).unlink()
    with pytest.raises(PlaycallError, match=r"changes\.patch cannot be read"):
        await harness.rescore(done.path)


async def test_work_is_not_failed_for_what_no_patch_holds(tmp_path):
    actor = shell("mkdir node_modules; touch node_modules/x y")
    await run_lab(tmp_path, actor, scenario={"check": "test -e node_modules/x"})
    (row,) = (await harness.rescore(tmp_path / "out")).rows()
    assert (row.exclusion, "node_modules" in row.reason) == ("patch", True)


@pytest.mark.parametrize(
    ("first", "second", "verdict"),
    [
        ("! test -e node_modules", "! test -e node_modules", "excluded"),
        ("no-such-runner", "test -e node_modules/x", "excluded"),
        ("false", "git diff --quiet start HEAD", "excluded"),
        ("test -e z", "test -e z", "fail"),
        ("test -e z", "test -e y", "pass"),
    ],
)
async def test_what_no_patch_holds_decides_no_verdict(tmp_path, first, second, verdict):
    commit = "git add y; git -c user.name=a -c user.email= commit -qm a"
    actor = shell(f"mkdir node_modules; touch node_modules/x y; {commit}")
    setup = (
        "git init -q; git -c user.name=a -c user.email= commit -qm a --allow-empty; git tag start"
    )
    await run_lab(tmp_path, actor, scenario={"setup": setup, "check": first})
    write_lab(tmp_path / "lab", actor, scenario={"setup": setup, "check": second})
    for _ in range(2):
        assert [row.verdict for row in (await harness.rescore(tmp_path / "out")).rows()] == [
            verdict
        ]


async def test_a_killed_rescoring_changes_nothing_and_the_next_goes_on(tmp_path):
    keys = {"cases": 3, "execution": {"concurrency": 1, **UNCONFINED}}
    out = (await run_lab(tmp_path, counting(tmp_path), scenario={"check": "false"}, **keys)).path
    before = (out / "results.jsonl").read_text()
    wait = f"{{ echo $$ > {tmp_path}/pid; sleep 600; }}"
    hold = f"test $PLAYCALL_CASE != c1 -o -e {tmp_path}/go || {wait}"
    check = f"echo $PLAYCALL_CASE >> {tmp_path}/checked; {hold}"
    write_lab(tmp_path / "lab", counting(tmp_path), scenario={"check": check}, **keys)
    with subprocess.Popen([PLAYCALL, "rescore", out], env=environment(tmp_path)) as first:  # noqa: ASYNC220
        try:
            held = wait_for_pids(tmp_path / "pid")
            wait_until(lambda: "c0" in (out / "rescoring/done.jsonl").read_text())
        finally:
            first.kill()
    wait_until_gone(*held)
    assert ((out / "results.jsonl").read_text(), harness.verify_run(out).ok) == (before, True)
    (tmp_path / "go").touch()
    assert (await harness.rescore(out)).run().ok
    assert (tmp_path / "checked").read_text().split() == ["c0", "c1", "c1", "c2"]
    assert harness.verify_run(out).ok


@pytest.mark.parametrize("moves", [0, 2, 6, 7])
async def test_a_rescoring_that_dies_while_it_stores_is_completed(tmp_path, monkeypatch, moves):
    keys = {"cases": 2, "execution": UNCONFINED}
    out = (await run_lab(tmp_path, scripted("ok"), scenario={"check": "false"}, **keys)).path
    lab = write_lab(tmp_path / "lab", scripted("ok"), scenario={"check": "true"}, **keys)
    replace, left = Path.replace, iter(range(moves))

    def dying(source, target):
        if "rescoring" not in target.parts and next(left, None) is None:
            raise OSError("the power is cut")
        return replace(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", dying)
        with pytest.raises(PlaycallError, match="power"):
            await harness.rescore(out)
    assert "playcall rescore" in harness.verify_run(out).checks[0].message
    assert (await (harness.rescore(out) if moves else harness.evaluate(lab, out))).run().ok
    assert harness.verify_run(out).ok


async def test_editing_the_script_of_a_codex_exec_makes_a_new_run(tmp_path):
    (script := tmp_path / "agent.sh").write_text("a")
    actor = {"type": "codex-exec", "agent": {"adapter": "codex", "command": ["sh", "agent.sh"]}}
    subject = {"source": "terminal-product", "product": {"name": "p", "publicSurfaces": ["p"]}}
    lab = write_lab(tmp_path, actor, subject=subject, scenario={"mode": "dry-run"})
    first = (await harness.evaluate(lab, tmp_path / "out")).run().lab_digest
    script.write_text("b")
    assert (await harness.evaluate(lab, tmp_path / "out")).run().lab_digest != first


def test_the_manuals_example(tmp_path):
    page = "docs/iterating.md"
    (tmp_path / "lab.yaml").write_text(blocks("docs/evaluation.md", "yaml")[0])
    (tmp_path / "cases.csv").write_text(blocks("docs/evaluation.md", "csv")[0])
    (tmp_path / "main.py").write_text(blocks(page, "python")[0])
    script = f"{blocks(page, 'sh')[0]}\npython main.py"
    options = {"cwd": tmp_path, "env": environment(tmp_path), "text": True, "capture_output": True}
    done = subprocess.run([shutil.which("sh"), "-c", script], **options)
    assert done.returncode == 0, done.stderr
    assert "any   2/2" in done.stdout
    assert verdicts(RunDirectory(tmp_path / "runs/strict"))["writer/any/2"] == "fail"
    assert RunDirectory(tmp_path / "runs/graded").run().totals.grading.usage.calls == 8
