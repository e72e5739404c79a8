"""A built-in playbook as a lab's actor."""

import json

import pytest

from tests.cli.plays import marked, program, scripted
from tests.harness.labs import run_one
from tests.support.real_agents import repository


async def run_code(tmp_path, command, *, is_repository=True, **keys):
    """The row of `code`, with a coder that runs ``command`` and then claims a commit."""
    (repo := tmp_path / "lab/repo").mkdir(parents=True)
    (repo / "README").touch()
    if is_repository:
        repository(repo)
    coder = program(f"{command}; echo '{marked('Done.', 'directCommit')}'")
    players = {"coder": coder, "reviewer": scripted(marked("Good.", "noFindings"))}
    (repo.parent / "team.yaml").write_text(json.dumps({"players": players}))
    row, _ = await run_one(
        tmp_path,
        {"type": "playbook", "playbook": "code", "config": "team.yaml"},
        subject={"source": "workspace", "path": "repo"},
        **keys,
    )
    return row


@pytest.mark.parametrize(("then", "verdict"), [("git commit -qm Made", "pass"), ("true", "fail")])
async def test_code_passes_only_if_its_work_is_committed(tmp_path, then, verdict):
    command = f"touch made; git add made; {then}"
    row = await run_code(tmp_path, command, scenario={"check": "test -e made"})
    assert (row.verdict, "left uncommitted: made" in row.reason) == (verdict, verdict == "fail")


@pytest.mark.parametrize(("is_repository", "verdict"), [(False, "excluded"), (True, "fail")])
async def test_a_missing_repository_is_blamed_on_whoever_lost_it(tmp_path, is_repository, verdict):
    row = await run_code(tmp_path, "rm -rf .git", is_repository=is_repository)
    assert row.verdict == verdict


async def test_batch_lands_its_tasks_inside_the_sandbox(tmp_path):
    repo = repository(tmp_path / "lab/repo")
    tasks = [{"title": name, "instructions": "Make it."} for name in ("one", "two")]
    coder = program(f"""
        task=$(sed -n 's/^Your task: //p')
        [ "$task" ] || {{ echo '{marked("Split.", "planned", tasks=tasks)}'; exit; }}
        touch $task; git add $task; git commit -qm $task; echo '{marked("Done.", "directCommit")}'
    """)
    players = {"coder": coder, "reviewer": scripted(*[marked("Good.", "noFindings")] * 2)}
    config = {"players": players, "playbooks": {"batch": {"check": "true"}}}
    (repo.parent / "team.yaml").write_text(json.dumps(config))
    row, _ = await run_one(
        tmp_path,
        {"type": "playbook", "playbook": "batch", "config": "team.yaml"},
        subject={"source": "workspace", "path": "repo"},
        scenario={"check": "test -e one -a -e two"},
    )
    assert row.verdict == "pass", row.reason
