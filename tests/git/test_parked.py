"""`changes` across a question, a failure, an abort and a crash, while others use the worktree."""

import copy
import json
from pathlib import Path

import pytest
import trio

import playcall
from playcall.testing import MemoryStore, ScriptedPorts, check_trace, replay
from tests.git.support import ASKS, COMMIT, COMMITS_FIX, FIX, NONE, left_uncommitted
from tests.git.test_changes import DIRTY, NOTES
from tests.host.support import marked
from tests.runtime.kit import book

THEIRS = "echo theirs > theirs.txt && git add theirs.txt && git commit -qm Theirs theirs.txt"
STASHES = f"{FIX} && git stash -q"
SWEEPS = f"{FIX} && git add -A && git commit -qm All"


async def go_on(session):
    if session.describe().pending_questions:
        return await session.handle_boss_input("That one", question_id="work")
    await session.apply("resume:work", "key")
    return session.result


async def parked(repo, playbook, first, meanwhile, *later):
    """Run until the step parks, let others work, and go on from a snapshot."""
    ports = repo.ports(*first, *later)
    async with repo.open(playbook, ports) as session:
        assert (await session.handle_boss_input("it")).outcome != "terminal"
        snapshot = json.dumps(session.park())
    repo.sh(meanwhile)
    async with repo.open(playbook, ports, snapshot=json.loads(snapshot)) as session:
        result = await go_on(session)
    check_trace(ports.trace)
    replay(playbook, ports.trace)
    return result, ports


@pytest.mark.parametrize(
    ("first", "meanwhile", "later", "error"),
    [
        (":", THEIRS, ":", "has made no commit"),
        (FIX, ":", NOTES, "left uncommitted: app.py"),
        (FIX, f"{THEIRS} && {FIX}", NOTES, "left uncommitted: app.py"),
        (":", DIRTY, SWEEPS, "was committed: lib.py, scratch.txt"),
        (f"{FIX} && git commit -qa --amend -m Mine", THEIRS, NOTES, "no longer in the history"),
        (COMMITS_FIX, FIX, "git commit -qam All", "was committed: app.py"),
        (COMMITS_FIX, "git reset -q --hard @~", ":", "has made no commit"),
        (":", THEIRS, f"git reset -q --hard @~ && {COMMITS_FIX}", "no longer in the history"),
    ],
)
async def test_a_question_excuses_nothing(repo, first, meanwhile, later, error):
    result, _ = await parked(repo, COMMIT, [repo.does(first, ASKS)], meanwhile, later)
    assert error in result.error.message


@pytest.mark.parametrize(
    ("first", "meanwhile", "later"),
    [
        (FIX, ":", "git commit -qm Fix app.py"),
        (":", THEIRS, COMMITS_FIX),
        (COMMITS_FIX, THEIRS, ":"),
        (COMMITS_FIX, f"{DIRTY} && {FIX}", ":"),
        (":", "git checkout -qb side", COMMITS_FIX),
        (":", "git commit -q --amend -m Reworded", COMMITS_FIX),
        (FIX, f"{THEIRS} && git commit -qm Fix app.py", ":"),
    ],
)
async def test_what_others_do_meanwhile_is_not_the_steps(repo, first, meanwhile, later):
    result, ports = await parked(repo, COMMIT, [repo.does(first, ASKS)], meanwhile, later)
    assert (result.success, len(ports.calls)) == (True, 2)
    assert result.output == [repo.id(":/Fix")]


@pytest.mark.parametrize(
    ("work", "tidying", "again"),
    [
        (FIX, "git commit -qm Fix app.py", []),
        (f"{COMMITS_FIX} && touch junk", "rm junk", []),
        (f"{COMMITS_FIX} && touch junk", "echo junk >> .git/info/exclude", []),
        (f"{COMMITS_FIX} && rm scratch.txt", "echo again > scratch.txt", []),
        (SWEEPS, "git reset -q @~ && git commit -qm Fix app.py", []),
        (SWEEPS, "git reset -q @~", ["git commit -qm Fix app.py"]),
        (f"git checkout -qb side && {COMMITS_FIX}", "git checkout -q - && git merge -q side", []),
        (
            f"{FIX} && git commit -q --amend -m Mine app.py",
            "git reset -q @{1} && git commit -qm Fix app.py",
            [],
        ),
        (FIX, ":", ["git commit -qm Fix app.py"]),
    ],
)
async def test_a_resume_goes_on_once_the_breach_is_mended(repo, work, tidying, again):
    repo.sh(DIRTY)
    result, ports = await parked(repo, COMMIT, [work, ":"], tidying, *again)
    assert (result.success, len(ports.calls)) == (True, 2 + len(again))


@pytest.mark.parametrize("meanwhile", [":", THEIRS])
@pytest.mark.parametrize(("playbook", "work"), [(COMMIT, SWEEPS), (NONE, FIX), (NONE, COMMITS_FIX)])
async def test_a_resume_alone_accepts_nothing(repo, playbook, work, meanwhile):
    repo.sh(DIRTY)
    result, _ = await parked(repo, playbook, [work, ":"], meanwhile)
    assert result.error.name == "ChangesBreach"


async def test_starting_the_task_again_accepts_nothing(repo):
    async with repo.open(COMMIT, repo.ports(FIX, ":", NOTES)) as session:
        await session.handle_boss_input("it")
        again = await session.handle_boss_input("it")
    assert again.error.message.endswith("changes are left uncommitted: app.py")


async def test_an_approval_that_rested_on_an_edit_is_asked_for_again(repo):
    result, ports = await parked(repo, NONE, [FIX, ":"], "git checkout app.py")
    assert result.success
    first, _, third = ports.texts("coder")
    assert third == first


async def test_an_aborted_step_keeps_its_own_and_takes_nobody_elses(repo):
    abort = playcall.Abort()

    async def aborted(call):
        repo.sh(FIX)
        abort.abort()
        await trio.sleep_forever()

    async with repo.open(COMMIT, repo.ports(aborted)) as session:
        assert (await session.handle_boss_input("it", abort=abort)).outcome == "aborted"
        repo.sh(f"{THEIRS} && {DIRTY}")
        message = (await go_on(session)).error.message
    assert message.endswith("has made no commit; changes are left uncommitted: app.py")


async def crashed(repo, playbook, work):
    """Return how to open the session again from its store as that was in the middle of the step."""
    store, copies, identity = MemoryStore(), [], playcall.Identity("crashed", playbook.id)

    async def dies(call):
        repo.sh(work)
        copies.append(copy.deepcopy(store))
        return ASKS

    async with repo.open(playbook, repo.ports(dies), store=store, identity=identity) as session:
        await session.handle_boss_input("it")
    return lambda *turns: repo.open(
        playbook, repo.ports(*turns), store=copies[0], identity=identity
    )


@pytest.mark.parametrize(
    ("work", "later", "error"),
    [
        (COMMITS_FIX, ":", None),
        (FIX, "git commit -qm Fix app.py", None),
        (FIX, NOTES, "left uncommitted: app.py"),
        (SWEEPS, ":", "was committed: lib.py"),
    ],
)
async def test_the_baseline_outlives_a_crash(repo, work, later, error):
    repo.sh(DIRTY)
    async with (await crashed(repo, COMMIT, work))(later) as session:
        result = await go_on(session)
    assert error in result.error.message if error else result.success


async def test_a_crashed_run_takes_no_credit_for_a_later_one(repo):
    reopen = await crashed(repo, COMMIT, ":")
    assert (await repo.run(COMMIT, COMMITS_FIX))[0].success
    async with reopen() as session:
        assert "has made no commit" in (await go_on(session)).error.message


async def test_what_changed_around_a_crashed_review_makes_it_unsafe_to_repeat(repo):
    playbook = book(
        "work: {role: coder, prompt: Look, changes: none, idempotent: true, next: end}",
        adjudicate="marker",
    )
    reopen = await crashed(repo, playbook, FIX)
    async with reopen() as session:
        assert session.describe().actions[0].repeats is None
        with pytest.raises(playcall.GitError, match=r"by whom: app\.py"):
            await go_on(session)
        session.park()
    async with reopen() as session:
        assert session.describe().actions[0].repeats == ("work",)
        assert "by whom: app.py" in session.result.error.message
        assert (await go_on(session)).success


async def test_a_snapshot_of_format_2_still_knows_whose_files_they_are(tmp_path, home):
    snapshot = json.loads(Path(__file__).with_name("snapshot-format-2.json").read_text())
    work = left_uncommitted(tmp_path / "work", home)

    async def sweep(call):
        await trio.run_process("git add -A && git commit -qm All", shell=True, cwd=work)
        return marked("done")

    ports = ScriptedPorts({"coder": [sweep, marked("done")]})
    async with playcall.open_session(COMMIT, ports, cwd=work, snapshot=snapshot) as session:
        result = await go_on(session)
    assert result.error.message.endswith("from before the step was committed: mine.txt")


@pytest.mark.parametrize(("first", "outcome"), [(":", "terminal"), (STASHES, "failed")])
async def test_a_stash_is_held_only_against_whoever_made_it(repo, first, outcome):
    theirs = "echo mine >> lib.py && git stash -q"
    result, _ = await parked(repo, COMMIT, [repo.does(first, ASKS)], theirs, NOTES)
    assert result.outcome == outcome
