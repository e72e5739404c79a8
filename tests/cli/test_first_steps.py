"""``demo``, ``init``, ``doctor``, ``list``, ``--version`` and completion."""

import importlib.metadata
import re
from pathlib import Path

from playcall.testing import check_trace
from tests.cli.plays import payloads, program, scripted
from tests.support.real_agents import git


def test_the_demo_does_real_work_and_leaves_the_users_files_alone(cli):
    home = Path(cli.env["HOME"])
    (home / ".gitconfig").write_text("[commit]\ngpgsign = true\n[user]\nuseConfigOnly = true\n")
    cli.configure(broken="not a config")
    cli.env["GIT_DIR"] = str(cli.work / "theirs")
    Path(cli.env["PATH"], "python3").unlink()
    before = sorted(home.rglob("*"))

    done = cli("demo")
    assert done.code == 0
    assert "stand-ins" in done.out
    assert "is 3, and should be 2.5" in done.err
    assert (sorted(home.rglob("*")), list(cli.work.iterdir())) == (before, [])

    folder = Path(re.search(r"trace.jsonl in (.+)", done.out)[1])
    check_trace(events := cli.trace(folder / "trace.jsonl"))
    guards = [it["event"].get("guard") for it in payloads(events, "fsm.transition")]
    assert " ".join(filter(None, guards)) == "broken done passed changes done passed approved"
    assert git(folder / "fixed", "rev-list", "--count", "HEAD") == "3"
    assert "sorted(values)" in git(folder / "fixed", "show", "HEAD:stats.py")
    assert "sorted(values)" not in (folder / "yours/stats.py").read_text()

    check_trace(events := cli.trace(folder / "extend.jsonl"))
    told = [it["landing"]["status"] for it in payloads(events, "status.emitted") if "landing" in it]
    assert sorted(told) == ["conflict", "landed", "landed", "landed"]
    assert git(folder / "extended", "rev-list", "--count", "--all") == "6"
    assert git(folder / "extended", "show", "HEAD:stats.py").count("def ") == 3


def test_the_demo_says_when_git_is_missing(cli):
    Path(cli.env["PATH"], "git").unlink()
    done = cli("demo")
    assert (done.code, done.err) == (1, "error: the demo needs Git; install it\n")
    assert not list(Path(cli.env["TMPDIR"]).glob("playcall-demo-*"))


def test_init_seeds_the_config_from_what_is_installed_and_never_overwrites(cli):
    nothing = cli("init")
    assert (nothing.code, cli.config.exists()) == (1, False)
    assert "npm install" in nothing.err

    cli.install("codex", "touch started")
    cli.install("gemini", "touch started")
    assert cli("init", "--json").json["players"] == {"coder": "codex", "reviewer": "gemini"}
    assert cli.config.stat().st_mode & 0o777 == 0o600
    healthy = cli("doctor")
    assert healthy.code == 0
    assert "✓ playbook review: coder=codex, reviewer=gemini" in healthy.out
    assert not (cli.work / "started").exists()

    cli.config.write_text("# mine")
    assert (cli("init").code, cli.config.read_text()) == (1, "# mine")


def test_doctor_gives_each_fault_its_fix(cli):
    assert "run `playcall init`" in cli("doctor").out
    cli.configure(players={"coder": "claude"}, playbooks={"mine": {"from": "mine.yaml"}})
    cli.database.write_bytes(b"not a database" * 100)
    done = cli("doctor", "--json")
    faults = {it["subject"]: it["detail"] for it in done.json["checks"] if it["level"] == "fault"}
    assert (done.code, done.json["ok"]) == (1, False)
    assert set(faults) == {"sessions", "coder", "playbook mine"}
    assert "npm install" in faults["coder"]


def test_doctor_calls_the_agents_only_when_asked(cli):
    cli.configure(players={"coder": scripted("ready"), "reviewer": program("echo no >&2; exit 9")})
    assert cli("doctor").code == 0
    done = cli("doctor", "--call")
    assert done.code == 1
    assert "✓ coder: scripted answers" in done.out
    assert "✗ reviewer: " in done.out


def test_list_has_the_configured_playbooks_and_the_built_in_ones(cli):
    mine = cli.playbook("mine", {"act": {"run": "true", "next": "done"}}, description="My own.")
    cli.configure(playbooks={"mine": {"from": str(cli.work / mine)}})
    listed = {it["playbookId"]: it["builtin"] for it in cli("list", "--json").json["playbooks"]}
    assert listed.items() >= {"mine": False, "code": True, "review": True, "decide": True}.items()
    assert re.search(r"^mine +My own\.$", cli("list").out, re.MULTILINE)
    assert cli("run", "mine").code == 0


def test_version(cli):
    assert cli("--version").out == f"playcall {importlib.metadata.version('playcall')}\n"


def test_bash_completes_commands_and_flags(cli):
    script = cli("completion", "bash").out
    function = re.search(r"complete .*-F (\S+) playcall", script)[1]
    for words, expected in (("playcall resu", "resume"), ("playcall resume --ret", "--retry")):
        ask = f"COMP_WORDS=({words}); COMP_CWORD={words.count(' ')}; {function}; echo $COMPREPLY"
        assert cli(program=("bash",), stdin=f"{script}\n{ask}").out == f"{expected}\n"
