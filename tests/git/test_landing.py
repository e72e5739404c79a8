"""Items in worktrees of their own, landed behind a check, beside a user who is at work too."""

import pytest

import playcall
from playcall.git import GitRunner
from tests.git.fan_outs import (
    RESOLVES,
    after,
    before,
    fan_out,
    landings,
    leftovers,
    mender,
    resume,
    run,
    statuses,
)
from tests.git.support import APP

CONFLICTING = (
    f"{before(2)}; echo a >> app.py; touch a.py",
    f"{after('a.py')}; echo b >> app.py",
)
AT_HOME = 'cd "$PLAYCALL_ORIGIN"'


def read(repo, name):
    return (repo.path / name).read_text()


async def test_each_item_lands_as_one_commit_and_the_users_edits_stay(repo):
    repo.sh("echo mine >> lib.py; echo staged > mine.py; git add mine.py; echo red > scratch.py")
    repo.sh("git config merge.ff false; git config merge.autoStash true")
    was = repo.git("status", "--short")
    twice = "echo red > a.py; git add .; git commit -qm One; echo a > a.py; git commit -qam Two"
    results = await run(repo, fan_out(twice, "echo b > b.py; rm app.py", ":", concurrency=1))

    assert statuses(results) == ["succeeded"] * 3
    assert [it["commit"] for it in results] == [repo.id("main~"), repo.id("main"), None]
    assert repo.git("log", "-1", "--format=%B", "main~").startswith("One\n\nTwo\n\nPlaycall-Item: ")
    assert repo.git("log", "--all", "-Sred") == ""
    assert (repo.git("status", "--short"), read(repo, "b.py")) == (was, "b\n")
    assert leftovers(repo) == (0, 0)


async def test_a_conflict_goes_to_the_role_until_no_marker_is_left(repo):
    ports = mender("git commit -qam Careless", RESOLVES)
    results = await run(repo, fan_out(*CONFLICTING), ports)

    assert (statuses(results), landings(repo)) == (["succeeded"] * 2, [0, 1])
    first, second = ports.texts("coder")
    assert "it conflicts with main in app.py" in first
    assert "conflict markers are left in app.py" in second
    assert read(repo, "app.py") == f"{APP}b\na\n"
    assert repo.git("log", "--all", "-G<<<") == ""


@pytest.mark.parametrize(
    ("mend", "why"),
    [
        (":", "it conflicts with main in app.py, after 2 mends"),
        ("git merge --abort", "it conflicts with main in app.py, after 2 mends"),
        ("grep -v '^[<>]' app.py > x; mv x app.py; git add .", "markers are left in app.py"),
        ("git reset -q --hard main", "nothing is left of its work"),
        ("git merge --abort; git merge -qs ours main -m Mine", "since it began in a.py"),
    ],
)
async def test_an_item_that_is_not_mended_fails_and_is_kept_and_the_queue_goes_on(repo, mend, why):
    third = f"{after('a.py')}; touch c.py"
    results = await run(repo, fan_out(*CONFLICTING, third), mender(mend))

    assert (statuses(results), landings(repo)) == (["succeeded", "failed", "succeeded"], [0, 2])
    assert why in results[1]["error"]["message"]
    assert results[1]["branch"] in repo.git("branch")
    assert (leftovers(repo), read(repo, "app.py")) == ((1, 1), f"{APP}a\n")


@pytest.mark.parametrize(
    ("item", "why"),
    [
        ("echo x >> app.py; git stash -q", "its work is in a stash"),
        ("git switch -qc mine; git rm -q app.py; git commit -qm X; git switch -q -", "branch mine"),
        ("git clone -q . inner", "inner is a Git repository of its own"),
        ("echo '*.lock -diff' > .gitattributes; echo '<<<<<<< a' > x.lock", "left in x.lock"),
    ],
)
async def test_work_that_would_not_arrive_whole_is_no_success(repo, item, why):
    [result] = await run(repo, fan_out(item, land={"mends": 0}))
    assert why in result["error"]["message"]
    assert (landings(repo), leftovers(repo)) == ([], (1, 1))


async def test_a_later_item_may_undo_what_it_began_with(repo):
    repo.sh("git config branch.main.mergeOptions '--no-commit -s ours'")
    tried = "git commit -q --allow-empty -m Try; git reset -q --hard @~"
    results = await run(repo, fan_out("touch a", "rm a", tried, concurrency=1))
    assert (statuses(results), landings(repo)) == (["succeeded"] * 3, [0, 1])


async def test_work_that_passes_alone_is_checked_together_on_a_new_checkout(repo):
    repo.sh("echo ignored > .gitignore; mkdir sub; touch sub/x; git add .; git commit -qm Sub")
    check = "[ -e .env ] && [ ! -e ignored ] && ! ls a b || { echo clash; exit 3; }"
    items = f"{before(2)}; [ -e .env ] && touch a ignored", f"{after('sub/a')}; touch b"
    playbook = fan_out(*items, check=check, worktree={"setup": "echo key > .env"})
    ports = mender("git mv b c")
    results = await run(repo, playbook, ports, cwd=repo.path / "sub")

    assert statuses(results) == ["succeeded"] * 2
    [prompt] = ports.texts("coder")
    assert "exited with status 3" in prompt
    assert "b\nclash" in prompt
    assert repo.git("ls-files", "sub").split() == ["sub/a", "sub/c", "sub/x"]


@pytest.mark.parametrize(
    ("users", "name"),
    [
        ("echo mine >> app.py", "app.py"),
        ("rm app.py", "app.py"),
        ("echo mine > new.py; echo new.py >> .git/info/exclude", "new.py"),
    ],
)
async def test_uncommitted_work_in_the_way_stops_the_landing_until_a_resume(repo, users, name):
    repo.sh(users)
    files = {it: it.read_text() for it in repo.path.glob("*.py")}
    item = "echo x >> app.py; echo x > new.py; git add -f .; echo ran >> ../ran"
    ports = mender()
    async with repo.open(fan_out(item, join="all"), ports) as session:
        failed = await session.handle_boss_input("go")
        assert f"uncommitted work in {repo.path}: {name}" in failed.error.message
        assert files == {it: it.read_text() for it in repo.path.glob("*.py")}
        repo.sh("git checkout -q app.py; rm -f new.py")
        assert (await resume(session)).success
    assert (read(repo, "app.py"), ports.calls) == (f"{APP}x\n", [])


@pytest.mark.parametrize(
    ("users", "subjects"),
    [
        ("git commit -q --allow-empty -m Mine", ["touch a.py", "Mine", "Earlier", "Start"]),
        ("git reset -q --hard HEAD~", ["touch a.py", "Start"]),
        ("git switch -qc other", ["touch a.py", "Earlier", "Start"]),
    ],
)
async def test_the_user_may_move_on_during_a_check(repo, users, subjects):
    check = f"git rev-parse HEAD > {repo.path}/../checked; {AT_HOME}; "
    check += f"if mkdir ../once; then {users}; fi"
    [result] = await run(repo, fan_out("touch a.py", check=check))

    assert repo.git("log", "--format=%s", "main").split("\n") == subjects
    assert result["commit"] == repo.id("main") == read(repo, "../checked").strip()
    assert ("lib.py" in repo.git("ls-tree", "main")) == ("Earlier" in subjects)
    assert (repo.path / "a.py").exists() == ("switch" not in users)
    assert repo.git("status", "--short") == ""


@pytest.mark.parametrize("checked_out", [True, False])
async def test_a_reset_at_the_last_moment_is_not_undone(repo, checked_out):
    resets = ["git reset -q --hard @~" if checked_out else "git branch -f main main~"]

    class Overtaken(GitRunner):
        async def run(self, command):
            if resets and {"--ff-only", "fetch"} & {*command.argv}:
                repo.sh(resets.pop())
            return await super().run(command)

    check = ":" if checked_out else f"{AT_HOME}; git switch -q --detach"
    [result] = await run(repo, fan_out("touch a.py", check=check), git=Overtaken())
    assert repo.git("log", "--format=%s", "main").split("\n") == ["touch a.py", "Start"]
    assert (result["commit"], repo.git("status", "--short")) == (repo.id("main"), "")


async def test_a_branch_that_is_being_rebased_is_not_moved(repo):
    tip = repo.id()
    [result] = await run(repo, fan_out("touch a", check=f"{AT_HOME}; git rebase -x false @~ || :"))
    assert (result["status"], repo.id("main")) == ("failed", tip)


async def test_under_any_only_one_lands_and_only_work_is_kept(repo):
    items = f"{before(4)}; touch a.py", f"{before(4)}; touch b.py", "echo red > c.py", "sleep 99"
    results = await run(repo, fan_out(*items, join="any", land={"mends": 0}))

    assert statuses(results).count("succeeded") == len(landings(repo)) == 1
    assert (results[3]["status"], results[3]["branch"]) == ("cancelled", None)
    kept = [it["branch"] for it in results if it["status"] != "succeeded" and it["branch"]]
    assert repo.git("branch", "--list", "--format=%(refname:short)", "playcall/*").split() == kept


async def test_with_no_land_the_work_stays_on_its_branch(repo):
    tip = repo.id()
    results = await run(repo, fan_out("echo a > a.py", "cat app.py", "touch c; false", land=None))

    assert statuses(results) == ["succeeded", "succeeded", "failed"]
    assert repo.git("show", f"{results[0]['branch']}:a.py") == "a"
    assert results[0]["commit"] == repo.id(results[0]["branch"])
    assert (results[1]["branch"], leftovers(repo), repo.id()) == (None, (2, 2), tip)


async def test_a_worktree_with_the_only_copy_of_a_submodules_commit_is_kept(repo):
    item = "git init -q inner; git -C inner commit -q --allow-empty -m Inner"
    item += "; git submodule -q add ./inner inner"
    assert statuses(await run(repo, fan_out(item))) == ["succeeded"]
    assert (landings(repo), leftovers(repo)) == ([0], (1, 1))


async def test_work_whose_branch_was_deleted_is_no_success(repo):
    async with repo.open(fan_out("echo red > a.py", join="all"), mender()) as session:
        await session.handle_boss_input("go")
        folder = repo.git("worktree", "list").splitlines()[1].split()[0]
        repo.sh(f"git worktree remove {folder}; git branch -qD $(git branch --list 'playcall/*')")
        assert "has been deleted, with its work" in (await resume(session)).error.message


@pytest.mark.parametrize("careless", ["rm .git", "rm .git; git init -q"])
async def test_a_resume_keeps_the_work_of_an_item_that_broke_its_worktree(repo, careless):
    async with repo.open(fan_out(f"touch a.py; {careless}", join="all"), mender()) as session:
        assert not (await session.handle_boss_input("go")).success
        folder, _, branch = repo.git("worktree", "list").splitlines()[1].split()[:3]
        assert "no longer a worktree" in (await resume(session)).error.message
        repo.sh(f"mv {folder} ../saved")
        assert "its worktree is gone" in (await resume(session)).error.message

        repo.sh(f"git worktree prune; git switch -q {branch.strip('[]')}")
        repo.sh("cp ../saved/a.py .; git add a.py; git commit -qm Saved; git switch -q main")
        assert (await resume(session)).success
    assert (landings(repo), leftovers(repo)) == ([0], (0, 0))


@pytest.mark.parametrize(
    ("users", "keys", "why"),
    [
        ("git switch -q --detach", {}, "HEAD is detached"),
        ("git switch -q --orphan new", {}, "has none yet"),
        (":", {"worktree": {"setup": "echo no npm; exit 7"}}, "status 7: no npm"),
    ],
)
async def test_an_item_that_cannot_begin_says_why_and_leaves_nothing(repo, users, keys, why):
    repo.sh(users)
    [result] = await run(repo, fan_out("touch a", **keys))
    assert why in result["error"]["message"]
    assert leftovers(repo) == (0, 0)


@pytest.mark.parametrize(
    ("keys", "fault"),
    [
        ({"worktree": False}, "add `worktree: true`"),
        ({"check": " "}, "land.check: is blank"),
        ({"check": "test {{ item }}"}, "is not filled in a command"),
        ({"land": {"role": "codr"}}, "unknown role 'codr'"),
        ({"land": {"env": {"A": "{{ nope }}"}}}, "land.env.A: unknown placeholder"),
        ({"worktree": {"set_up": "x"}}, "did you mean 'setup'"),
    ],
)
def test_mistakes_in_the_keys_are_named(keys, fault):
    with pytest.raises(playcall.ValidationError, match=fault):
        fan_out("x", **keys)
