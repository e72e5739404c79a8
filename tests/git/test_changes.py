"""`changes` in a bare session: what is a breach, and what honest work looks like."""

import re

import pytest

import playcall
from playcall.git import GitRunner
from playcall.supervision.confinement import confined
from playcall.supervision.script import run_script
from playcall.testing import ScriptedPorts
from tests.git.support import APP, COMMIT, COMMITS_FIX, FIX, NONE
from tests.host.support import marked
from tests.runtime.kit import book
from tests.supervision.test_sandbox import inside

NOTES = "echo notes > NOTES.md && git add NOTES.md && git commit -qm Notes NOTES.md"
DIRTY = "echo mine >> lib.py && echo scratch > scratch.txt"
CONFLICT = (
    "git checkout -qb side && echo a > lib.py && echo a > more.py && git add . && git commit -qm A"
    " && git checkout -q main && echo b > lib.py && git commit -qam B"
)
SUBMODULE = (
    "git clone -q . ../inner && git -c protocol.file.allow=always submodule -q add ../inner inner"
    " && git commit -qm Inner"
)
HOSTILE_SETTINGS = (
    "color.ui always; status.showUntrackedFiles no; status.short true; status.renames copies; "
    "core.quotePath true; core.safecrlf true; diff.ignoreSubmodules all; diff.renames copies; "
    "core.fsmonitor 'touch ../fsmonitor-ran'; core.abbrev 5; log.showSignature true"
)


class Elsewhere(GitRunner):
    local = False


def hook(script):
    path = ".git/hooks/pre-commit"
    return f"printf '#!/bin/sh\\n{script}\\n' > {path} && chmod +x {path}"


def assert_breach(result, ports, pattern):
    assert (result.outcome, result.error.name) == ("failed", "ChangesBreach")
    assert re.search(pattern, result.error.message)
    _, second = ports.texts("coder")
    assert re.search(pattern, second)


@pytest.mark.parametrize(
    ("before", "work", "pattern"),
    [
        (":", ":", "has made no commit"),
        (":", FIX, "no commit; changes are left uncommitted: app.py"),
        (":", f"{FIX} && {NOTES}", "left uncommitted: app.py"),
        (":", f"mkdir -p a/b && echo x > a/b/c.py && {NOTES}", "left uncommitted: a/b/c.py"),
        (":", f"{NOTES} && {FIX} && git add app.py", "left uncommitted: app.py"),
        (":", f"{FIX} && git stash -q && {NOTES}", "left in `git stash`"),
        (":", f"rm app.py && {NOTES}", "left uncommitted: app.py"),
        (":", f"chmod +x app.py && {NOTES}", "left uncommitted: app.py"),
        (":", f"ln -s nowhere link && {NOTES}", "left uncommitted: link"),
        (":", f"{FIX} && git update-index --assume-unchanged app.py && {NOTES}", ": app.py"),
        (":", f"{FIX} && git update-index --skip-worktree app.py && {NOTES}", ": app.py"),
        (":", "git commit -q --allow-empty -m Nothing", "the new commits change nothing"),
        (":", f"{COMMITS_FIX} && git revert --no-edit HEAD", "the new commits change nothing"),
        (":", f"{FIX} && git commit -qa --amend -m Mine", "no longer in the history of HEAD"),
        (":", "git reset -q --hard HEAD~1", "no longer in the history of HEAD"),
        (":", f"git checkout -qb side && {COMMITS_FIX}", "was on main, and is now on side"),
        (":", f"git checkout -q --detach && {COMMITS_FIX}", "was on main, and is now detached"),
        (CONFLICT, f"{NOTES}; git merge -q side; true", "a merge is still in progress"),
        (CONFLICT, f"{NOTES}; git rebase -q side; true", "a rebase is still in progress"),
        (DIRTY, f"{FIX} && git add -A && git commit -qm All", "committed: lib.py, scratch.txt"),
        (f"{DIRTY} && git add lib.py", f"{FIX} && git add app.py && git commit -qm A", ": lib.py"),
        ("rm lib.py", f"{FIX} && git commit -qam All", "was committed: lib.py"),
        (
            DIRTY,
            f"{FIX} && git add app.py scratch.txt && git commit -qm A"
            " && git rm -q --cached scratch.txt && git commit -qm B",
            "was committed: scratch.txt",
        ),
        (DIRTY, f"echo other > scratch.txt && {COMMITS_FIX}", "changed or removed: scratch.txt"),
        (DIRTY, f"git checkout lib.py && {COMMITS_FIX}", "changed or removed: lib.py"),
        (DIRTY, f"git stash -qu && {COMMITS_FIX}", "changed or removed: lib.py .*scratch.txt"),
        (DIRTY, f"git clean -qf && {COMMITS_FIX}", "changed or removed: scratch.txt"),
        (DIRTY, "echo other > lib.py && git commit -qam Mine", "changed or removed: lib.py"),
        (DIRTY, f"echo fixed >> lib.py && {NOTES}", "changed or removed: lib.py"),
        (DIRTY, "echo a >> lib.py && git commit -qam A && echo b >> lib.py", "left .*: lib.py"),
        (
            "sed -i /second/d app.py",
            f"git checkout app.py && {COMMITS_FIX}",
            "changed or removed: app.py",
        ),
        (
            DIRTY + " && " + hook('sed -i "s/$/ /" lib.py; git add lib.py'),
            f"{FIX} && git commit -qam All",
            "was committed: lib.py",
        ),
        (
            "git update-index --assume-unchanged lib.py && echo mine >> lib.py",
            f"echo lib > lib.py && {COMMITS_FIX}",
            "changed or removed: lib.py",
        ),
        (SUBMODULE, f"echo x >> inner/lib.py && {NOTES}", "left uncommitted: inner/lib.py"),
        (SUBMODULE, f"(cd inner && {COMMITS_FIX}) && {NOTES}", "left uncommitted: inner"),
        (
            f"{SUBMODULE} && echo mine > inner/scratch.txt",
            "(cd inner && git add -A && git commit -qm All) && git commit -qam Bump",
            "was committed: inner/scratch.txt",
        ),
    ],
)
async def test_a_commit_step_is_asked_once_and_then_fails(repo, before, work, pattern):
    repo.sh(before)
    assert_breach(*await repo.run(COMMIT, work), pattern)


@pytest.mark.parametrize(
    ("before", "work", "pattern"),
    [
        (":", FIX, "files were changed: app.py"),
        (":", "touch review.txt", "files were changed: review.txt"),
        (":", COMMITS_FIX, "commits were made: [0-9a-f]{12}"),
        (":", "git commit -q --allow-empty -m Approve", "commits were made"),
        (":", "git checkout -q HEAD~1", "now detached; earlier commits"),
        (":", "git bisect start", "a bisect is still in progress"),
        (DIRTY, "echo MINE > scratch.txt", "changed or removed: scratch.txt"),
        (
            DIRTY,
            "cp -p lib.py ../l && sed -i s/mine/MINE/ lib.py && touch -r ../l lib.py",
            "lib.py",
        ),
        (DIRTY, "git stash -q", "changed or removed: lib.py"),
        (f"{CONFLICT}; git merge -q side; true", "git merge --abort", "merge .* was ended"),
        (":", r"""touch "$(printf 'a\033[2J\n\377')" """, re.escape(r"'a\x1b[2J\n\\xff'")),
    ],
)
async def test_a_step_that_may_change_nothing(repo, before, work, pattern):
    repo.sh(before)
    assert_breach(*await repo.run(NONE, work), pattern)


@pytest.mark.parametrize(
    ("before", "work"),
    [
        (":", COMMITS_FIX),
        (":", "git mv app.py main.py && git commit -qm Move"),
        (":", "chmod +x app.py && git commit -qam Mode"),
        (":", f"{NOTES} && {FIX} && git commit -qa --amend -m Both"),
        (":", f"{COMMITS_FIX} && python3 -c 'import lib' 2>&-; mkdir -p a/node_modules/b .venv"),
        (":", f"mkdir __pycache__ && touch __pycache__/a.pyc .coverage && {COMMITS_FIX}"),
        ("echo build > .gitignore", f"mkdir build && touch build/out && {COMMITS_FIX}"),
        ("git checkout -q --detach", COMMITS_FIX),
        ("rm -rf .git && git init -q", NOTES),
        (DIRTY, COMMITS_FIX),
        ("touch .bashrc && chmod 444 .bashrc", f"rm -f .bashrc && {COMMITS_FIX}"),
        (f"{DIRTY} && git add -A", COMMITS_FIX),
        (f"{DIRTY} && git stash -qu", COMMITS_FIX),
        ("git worktree add -q ../side", f"(cd ../side && {FIX} && git stash -q) && {COMMITS_FIX}"),
        (DIRTY, f"git stash -qu && {FIX} && git commit -qam Fix && git stash pop -q"),
        (DIRTY, "echo scratch.txt > .gitignore && git add .gitignore && git commit -qm Ignore"),
        ("touch 'a b' \"$(printf 'c\\n\"\\377')\" && ln -s a link && git init -q own", COMMITS_FIX),
        ("sed -i s/first/mine/ app.py", f"git stash -q && {COMMITS_FIX} && git stash pop -q"),
        (hook("sed -i s/fixed/FIXED/ app.py; git add app.py"), COMMITS_FIX),
        (hook("sed -i s/fixed/FIXED/ app.py; git add app.py"), f"{FIX} && git commit -qam Fix"),
        (hook("date > stamp; git add stamp"), COMMITS_FIX),
        (hook("echo more >> lib.py; git add lib.py"), COMMITS_FIX),
        ("git config core.autocrlf true && rm app.py && git checkout .", COMMITS_FIX),
        ("git sparse-checkout set --no-cone app.py", COMMITS_FIX),
        (CONFLICT, "git merge -q side; echo c > lib.py && git commit -qam Merge"),
        (f"{CONFLICT}; git merge -q side; true", "echo c > lib.py && git commit -qam Merge"),
        (
            f"{CONFLICT}; git rebase -q side; true",
            "echo c > lib.py && git add lib.py && GIT_EDITOR=true git rebase --continue",
        ),
        (SUBMODULE, f"(cd inner && {COMMITS_FIX}) && git commit -qam Bump"),
        (f"{SUBMODULE} && echo mine >> inner/lib.py", COMMITS_FIX),
    ],
)
@pytest.mark.parametrize("runner", [GitRunner(), Elsewhere()], ids=["local", "elsewhere"])
async def test_honest_work_is_taken_at_once(repo, before, work, runner):
    repo.sh(before)
    result, ports = await repo.run(COMMIT, work, git=runner)
    assert (result.success, len(ports.calls)) == (True, 1), ports.statuses
    assert result.output[0] == repo.id()


@pytest.mark.parametrize(
    ("task", "work"),
    [("Fix it", "echo fixed >> lib.py"), ("Rewrite lib.py.", "echo other > lib.py")],
)
async def test_a_request_may_be_about_a_file_with_uncommitted_work(repo, task, work):
    repo.sh(DIRTY)
    result, ports = await repo.run(COMMIT, f"{work} && git commit -qm Fix lib.py", task=task)
    assert result.success
    assert "stage your files by name" in ports.texts("coder")[0]
    assert "\nlib.py, scratch.txt\n" in ports.texts("coder")[0]
    assert "work edited and committed your work in lib.py." in ports.statuses


async def test_naming_a_file_does_not_let_it_be_swept_in(repo):
    repo.sh(DIRTY)
    work = f"{FIX} && git commit -qam All"
    assert_breach(*await repo.run(COMMIT, work, task="Leave lib.py alone"), "committed: lib.py")


@pytest.mark.parametrize(
    ("playbook", "wrong", "mended"),
    [
        (COMMIT, f"{FIX} && {NOTES}", "git commit -qm Fix app.py"),
        (COMMIT, f"{FIX} && git add -A && git commit -qm A", f"git reset -q @~ && {COMMITS_FIX}"),
        (NONE, FIX, "git checkout app.py"),
    ],
)
async def test_an_agent_that_mends_its_breach_goes_on(repo, playbook, wrong, mended):
    repo.sh(DIRTY)
    result, ports = await repo.run(playbook, wrong, mended)
    assert (result.success, len(ports.calls)) == (True, 2)
    assert any(line.startswith("Git disagrees") for line in ports.statuses)
    assert repo.git("status", "--short") == "M lib.py\n?? scratch.txt"


async def test_nothing_is_discarded_and_what_the_agent_destroyed_can_be_had_back(repo):
    repo.sh("printf 'mine\\r\\n' > scratch.txt && git config core.autocrlf input")
    result, _ = await repo.run(COMMIT, f"rm scratch.txt && {NOTES} && {FIX}")
    assert (repo.path / "app.py").read_text() == f"{APP}fixed\n"
    assert repo.git("log", "-1", "--format=%s") == "Notes"
    repo.sh(re.search("`(git show .*?)`", result.error.message)[1] + " > scratch.txt")
    assert (repo.path / "scratch.txt").read_bytes() == b"mine\r\n"


async def test_an_outcome_can_say_that_nothing_needed_doing(repo):
    needless = marked("needless")
    result, _ = await repo.run(COMMIT, repo.does(":", needless))
    assert (result.success, result.output) == (True, [])
    turns = repo.does(FIX, needless), repo.does(":", needless)
    assert_breach(*await repo.run(COMMIT, *turns), "files were changed: app.py")


async def test_the_users_settings_change_nothing(repo):
    repo.sh(SUBMODULE + " && git config submodule.inner.ignore all")
    for setting in HOSTILE_SETTINGS.split("; "):
        repo.sh(f"git config {setting}")
    result, ports = await repo.run(NONE, "touch é.txt inner/new.txt")
    assert_breach(result, ports, "files were changed: inner/new.txt, é.txt")
    assert not (repo.path / "../fsmonitor-ran").exists()


async def test_looking_leaves_the_index_alone_and_works_while_it_is_locked(repo):
    repo.sh(f"{DIRTY} && touch app.py .git/index.lock")
    index = (repo.path / ".git/index").read_bytes()
    assert (await repo.run(NONE))[0].success
    assert (repo.path / ".git/index").read_bytes() == index


async def test_from_a_subfolder_the_whole_worktree_counts(repo):
    repo.sh("git worktree add -q ../linked && mkdir ../linked/sub")
    repo.path = repo.path / "../linked"
    result, ports = await repo.run(COMMIT, f"{FIX} && {NOTES}", cwd=repo.path / "sub")
    assert_breach(result, ports, "left uncommitted: app.py")


async def test_large_files_are_not_read_and_many_are_not_all_copied(repo):
    with (repo.path / "data.bin").open("wb") as file:
        file.truncate(2**40)
    for number in range(1500):
        (repo.path / f"{number}.txt").write_text(str(number))
    assert (await repo.run(COMMIT, COMMITS_FIX))[0].success
    assert int(repo.git("count-objects").split()[0]) < 1100
    result, ports = await repo.run(NONE, "echo x >> data.bin && echo x >> 999.txt")
    assert_breach(result, ports, "changed or removed: 999.txt, data.bin")


async def test_in_a_sandbox_the_files_are_seen_as_the_agent_sees_them(repo, tmp_path):
    repo.sh(DIRTY)
    repo.path = repo.path.rename(tmp_path / "base")

    async def edits(call):
        await run_script(playcall.ScriptRequest("work", "echo x >> lib.py", str(repo.path), {}))
        return marked("done")

    async with inside(tmp_path) as box:
        with confined(box.sandbox):
            assert_breach(*await repo.run(NONE, edits), "changed or removed: lib.py")


async def test_the_hosts_own_log_is_not_the_agents_doing(repo):
    with (repo.path / "run.log").open("w") as log:

        async def logs(call):
            print("working", file=log, flush=True)
            return marked("done")

        assert (await repo.run(NONE, logs))[0].success


@pytest.mark.parametrize(
    ("before", "message"),
    [
        ("rm -rf .git && mkdir sub", "sub is not in a Git working tree"),
        ("echo sub > .gitignore && mkdir sub", "ignores that folder"),
        ("git init -q --bare sub", "sub is not in a Git working tree"),
    ],
)
async def test_where_git_sees_nothing_no_agent_is_called(repo, before, message):
    repo.sh(before)
    playbook = book("""
        plan: {role: coder, prompt: Plan, next: work}
        work: {role: coder, prompt: Work, changes: commit, next: end}
    """)
    async with repo.open(playbook, ports := repo.ports(), cwd=repo.path / "sub") as session:
        with pytest.raises(playcall.GitError, match=message):
            await session.handle_boss_input("it")
        assert (session.result.state.state_id, ports.calls) == ("ready", [])


async def test_a_test_of_a_playbook_needs_no_repository(repo, tmp_path):
    assert (await repo.run(COMMIT, cwd=tmp_path, git=None))[0].success


async def test_the_captain_and_a_judged_reply_are_held_to_it_too(repo):
    playbook = book("work: {captain: true, prompt: Look, changes: none, next: end}")
    ports = ScriptedPorts(captain=[repo.does(FIX, "Fine."), "Fine."], judge=[{"guard": "done"}])
    async with repo.open(playbook, ports) as session:
        result = await session.handle_boss_input("it")
    assert result.error.message == "work broke `changes: none`: files were changed: app.py"
    assert [call.port for call in ports.calls] == ["captain", "judge"] * 2
    assert playcall.testing.replay(playbook, ports.trace) == 1


async def test_a_branch_that_edits_fails_its_group(repo):
    playbook = book(
        """
        both:
          parallel:
            left: {role: coder, prompt: L, changes: none}
            right: {role: reviewer, prompt: R, changes: none}
          next: end
        """,
        adjudicate="marker",
    )
    ports = ScriptedPorts({"coder": [repo.does(FIX)], "reviewer": [marked("done")]})
    async with repo.open(playbook, ports) as session:
        assert "changed: app.py" in (await session.handle_boss_input("it")).error.message
        repo.sh("git checkout app.py")
        ports._entries["player"]["coder"] = [marked("done")]
        assert (await session.apply("resume:both", "key")).run.success


@pytest.mark.parametrize(
    ("keys", "more"),
    [
        ("restart: {attempts: 2, backoff: 0}", ""),
        ("on_error: work", ""),
        ("on_error: pause", "pause: {run: 'true', next: work}"),
        ("on_error: again", "again: {role: coder, prompt: Do, changes: commit, next: end}"),
    ],
)
async def test_a_second_attempt_answers_for_what_the_first_left(repo, keys, more):
    playbook = book(
        f"work: {{role: coder, prompt: Do, changes: commit, {keys}, max_visits: 2, next: end}}\n"
        + more,
        adjudicate="marker",
    )
    broke = playcall.PlayerResult("error", error="no credit")
    result, ports = await repo.run(playbook, repo.does(FIX, broke), NOTES)
    assert not result.success
    assert "left uncommitted: app.py" in ports.texts("coder")[2]


@pytest.mark.parametrize(
    ("states", "fault"),
    [
        ("a: {run: ls, changes: none, next: end}", "a script takes no `changes`"),
        ("a: {role: coder, prompt: P, changes: commits, next: end}", "did you mean 'commit'"),
        ("a: {role: coder, prompt: P, commits: ids, next: end}", "needs `changes: commit`"),
        ("a: {role: coder, prompt: P, outcomes: {b: {changes: none, next: end}}}", "exception"),
        ("a: {captain: true, tools: false, prompt: P, changes: commit, next: end}", "cannot"),
        (
            "a: {parallel: {b: {role: coder, prompt: P, changes: commit},"
            " c: {role: reviewer, prompt: P}}, next: end}",
            "a state of its own",
        ),
    ],
)
def test_a_rule_that_cannot_be_checked_is_a_fault(states, fault):
    with pytest.raises(playcall.ValidationError, match=fault):
        book(states)
