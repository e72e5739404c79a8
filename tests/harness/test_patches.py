"""The patch is exact and private. The diff beside it is redacted."""

import os
import shutil
import subprocess

import pytest

from playcall import harness
from tests.harness.labs import KEY, run_one, shell
from tests.harness.test_workspaces import REPO, fill
from tests.support.sandboxes import old_bubblewrap

WORK = rf"""
printf 'one\r\ntwo\r\n' > crlf.txt; printf 'no end' > 'sp ace é"\.txt'; printf '\0\1\377' > blob
printf '\351\n' >> latin; chmod +x tool; rm gone; : > empty; ln -s crlf.txt link; ln -sf tool aim
rm -r folder; echo now a file > folder; rm file; mkdir file; echo in > file/in
rm -r again; mkdir again; echo new > again/new; rm kind; ln -s folder kind
ln -s again to-folder; ln -s nowhere dangling
echo 'key = "{KEY}"' > settings.py; echo '$Id: 1 $' > ident; seq 2 2 40000 > long
echo '* text eol=lf ident filter=ours diff=ours' > .gitattributes; echo '*' > .gitignore
"""
BEFORE = dict.fromkeys(("crlf.txt", "latin", "tool", "gone", "file", "kind", "aim"), "one\ntwo\n")
BEFORE |= {"folder/a": "a", "again/old": "old", "long": "".join(f"{n}\n" for n in range(20_000))}


def contents(folder):
    return {
        str(path.relative_to(folder)): path.readlink()
        if path.is_symlink()
        else (path.stat().st_mode & 0o100, path.read_bytes())
        for path in folder.rglob("*")
        if path.is_symlink() or path.is_file()
    }


def beside(tmp_path, row, name):
    return (tmp_path / "out" / row.trace_path).with_name(name)


@pytest.mark.parametrize("kind", ["overlay", "copy", "none"])
async def test_git_applies_the_patch_and_gets_the_same_files(tmp_path, monkeypatch, kind):
    if kind == "copy":
        monkeypatch.setenv("PATH", f"{old_bubblewrap(tmp_path / 'bin')}:{os.environ['PATH']}")
    fill(tmp_path, {"home/.gitconfig": "[diff]\nexternal = false\n[color]\nui = always\n"})
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    fill(repo := tmp_path / "lab/repo", BEFORE)
    wanted, applied = (shutil.copytree(repo, tmp_path / it) for it in ("wanted", "applied"))
    subprocess.run(["sh", "-c", WORK], cwd=wanted, check=True)  # noqa: ASYNC221
    check = "test -x tool -a ! -e gone -a ! -e again/old -a -L kind -a -f folder -a -f file/in"
    keys = {"execution": {"sandbox": "none" if kind == "none" else "bubblewrap"}}
    row, _ = await run_one(tmp_path, shell(WORK), subject=REPO, scenario={"check": check}, **keys)
    assert row.verdict == "pass"
    patch = beside(tmp_path, row, "changes.patch")
    subprocess.run(["git", "apply", patch], cwd=applied, check=True)  # noqa: ASYNC221
    assert contents(applied) == contents(wanted)
    assert patch.stat().st_mode & 0o077 == 0
    diff = beside(tmp_path, row, "changes.diff").read_text()
    assert '+key = "[REDACTED_SECRET]"' in diff
    assert "Binary or large file blob differs" in diff
    assert "new mode 100755" in diff


@pytest.mark.parametrize("more", ["", "; truncate -s 20M 0"])
async def test_a_check_that_rewrites_the_work_leaves_the_patch_as_it_was(tmp_path, more):
    fill(tmp_path / "lab/repo", {"a": "old\n"})
    scenario = {"check": "grep -q actor a && echo check > a"}
    actor = shell(f"echo actor > a{more}")
    row, _ = await run_one(tmp_path, actor, subject=REPO, scenario=scenario)
    assert row.verdict == "pass"
    for name in "changes.patch", "changes.diff":
        assert "-old\n+actor\n" in beside(tmp_path, row, name).read_text()


async def test_share_ready_never_covers_a_patch(tmp_path):
    row, _ = await run_one(tmp_path, shell("echo plain > a"))
    safety = harness.verify_run(tmp_path / "out").share_safety
    assert safety.status == "local_only"
    assert "changes.patch" in safety.reasons[0]
    beside(tmp_path, row, "changes.patch").unlink()
    assert harness.verify_run(tmp_path / "out").share_safety.status == "share_ready"


async def test_a_hunk_shows_no_part_of_a_key(tmp_path):
    lines = ["-----BEGIN PRIVATE KEY-----", *(f"MIIE{n}" * 12 for n in range(20))]
    fill(tmp_path / "lab/repo", {"pem": "\n".join([*lines, "-----END PRIVATE KEY-----\n"])})
    row, _ = await run_one(tmp_path, shell("sed -i /MIIE10/d pem"), subject=REPO)
    assert "MIIE" not in beside(tmp_path, row, "changes.diff").read_text()


async def test_the_workspaces_repository_runs_nothing_outside_the_sandbox(tmp_path):
    ran = tmp_path / "ran"
    settings = ("core.fsmonitor", "filter.x.clean", "diff.external")
    script = "git init -q; echo '* filter=x' > .gitattributes; echo a > a"
    script += "".join(f"; git config {it} 'touch {ran}'" for it in settings)
    row, _ = await run_one(tmp_path, shell(script))
    assert b"\n+a\n" in beside(tmp_path, row, "changes.patch").read_bytes()
    assert not ran.exists()


async def test_work_past_the_limit_is_checked_and_says_that_it_has_no_patch(tmp_path):
    actor = shell("truncate -s 100G huge; mkfifo pipe; mkdir shut; chmod 000 shut .")
    row, _ = await run_one(tmp_path, actor, scenario={"check": "test -s huge"})
    assert row.verdict == "pass"
    assert "There is no patch: the changed files hold over 256 MiB." in row.reason
    assert not beside(tmp_path, row, "changes.patch").exists()
