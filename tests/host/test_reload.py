"""Going on with playbooks that have been edited, or moved."""

import pytest

from playcall.agents.spec import AgentSpec
from playcall.files import ValidationError
from playcall.host import open_run, reopen_run
from playcall.ports.errors import SnapshotError
from tests.host.support import Actor, Team, calling, write

INNER = """
    roles: [coder]
    adjudicate: marker
    options: {size: 1, colour: red}
    start: gate
    states:
      gate: {ask: Ready?, next: work}
      work: {role: coder, prompt_file: work.md, next: done}
      done: {final: success, output: "{{ options.size }} {{ options.colour }}"}
"""


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.fixture
async def parked(store, tmp_path):
    """Parks a run in a nested playbook. Gives its folder, its team, and a way to answer it."""
    (folder := tmp_path / "project").mkdir()
    (folder / "work.md").write_text("old prompt")
    team = Team(coder=Actor())
    path = write(folder, outer=calling("inner"), inner=INNER)
    plan = team.plan(path, folder, options={"size": 2})
    async with open_run(plan, team.settings(), store=store) as run:
        await run.start("task")

    async def go_on(answer="yes", **keys):
        settings = team.settings()
        async with reopen_run(store, run.session_id, settings, check_agents=False, **keys) as again:
            return await (again.reply(answer) if answer else again.resume())

    return folder, team, go_on


def prompts(actor):
    return [it.split("\n")[0] for it in actor.prompts]


async def test_an_edit_is_pointed_out_and_not_taken(parked):
    folder, team, go_on = parked
    edit(folder / "outer.yaml", "states:", "states: # Only a comment")
    await go_on(None)
    assert not [it for it in team.seen.statuses if "--reload" in it]
    edit(folder / "work.md", "old", "new")
    await go_on()
    [notice] = (it for it in team.seen.statuses if "--reload" in it)
    assert (notice.startswith(str(folder / "inner.yaml")), prompts(team["coder"])[1]) == (
        True,
        "old prompt",
    )


async def test_a_reload_follows_a_move_and_takes_prompts_calls_roles_and_defaults(parked):
    folder, team, go_on = parked
    folder = folder.rename(folder.with_name("moved"))
    edit(folder / "work.md", "old", "new")
    edit(folder / "inner.yaml", "size: 1, colour: red", "size: 5, colour: blue")
    edit(folder / "outer.yaml", "{role: coder, prompt: after,", "{call: extra,")
    extra = """
    roles: [coder, critic]
    adjudicate: marker
    start: a
    states:
      a: {role: coder, prompt: more, next: b}
      b: {role: critic, prompt: look, next: done}
      done: {final: success}
    """
    write(folder, extra=extra)
    with pytest.raises(ValidationError, match="the role critic has no player"):
        await go_on(reload=True, cwd=folder)
    team.actors["critic"] = Actor()
    await go_on(None, reload=True, cwd=folder, players={"critic": AgentSpec("claude", "critic")})
    report = await go_on()
    assert (report.status, report.result.output) == ("succeeded", "2 blue")
    assert prompts(team["coder"]) == ["before", "new prompt", "more"]
    assert team["critic"].turns[0].cwd == folder


@pytest.mark.parametrize(
    ("name", "old", "new", "complaint"),
    [
        ("inner", "gate", "door", "no state 'gate'"),
        ("inner", "next: work", "next: wrok", "wrok"),
        ("outer", "id: outer", "id: other", "a reload keeps the id"),
        ("outer", 'call: "inner"', "call: other", "in the middle of inner"),
    ],
)
async def test_an_edit_that_does_not_fit_changes_nothing(parked, name, old, new, complaint):
    folder, _, go_on = parked
    write(folder, other=INNER)
    edit(folder / f"{name}.yaml", old, new)
    with pytest.raises((SnapshotError, ValidationError), match=complaint):
        await go_on(reload=True)
    assert (await go_on()).result.output == "2 red"


async def test_an_edit_does_not_change_how_a_run_has_ended(parked):
    folder, _, go_on = parked
    edit(folder / "outer.yaml", "done: {final: success", "done: {final: failure")
    edit(folder / "outer.yaml", "gaveUp: {final: failure", "gaveUp: {final: success")
    assert (await go_on(reload=True)).status == "ended"
    edit(folder / "outer.yaml", "done: {final: failure", "done: {final: success")
    assert (await go_on(None, reload=True)).status == "ended"


async def test_items_that_wait_take_an_edit_but_not_another_playbook(store, tmp_path):
    wide = "start: a\nstates: {a: {each: [x], call: inner, next: b}, b: {final: success}}"
    (tmp_path / "work.md").write_text("old prompt")
    team, path = Team(coder=Actor()), write(tmp_path, wide=wide, inner=INNER, other=INNER)
    async with open_run(team.plan(path, tmp_path), team.settings(), store=store) as run:
        await run.start()
    keys = {"settings": team.settings(), "reload": True, "check_agents": False}
    edit(path, "call: inner", "call: other")
    with pytest.raises(SnapshotError, match="in the middle of inner"):
        async with reopen_run(store, run.session_id, **keys):
            pass
    edit(path, "call: other", "call: inner")
    edit(tmp_path / "work.md", "old", "new")
    async with reopen_run(store, run.session_id, **keys) as run:
        assert (await run.reply("yes")).status == "succeeded"
    assert prompts(team["coder"]) == ["new prompt"]


async def test_a_playbook_that_has_moved_is_named_and_one_that_is_gone_stays(parked):
    folder, team, go_on = parked
    folder.rename(elsewhere := folder.with_name("elsewhere"))
    folder.mkdir()
    await go_on(None, reload=True)
    assert "name it with --playbook" in team.seen.statuses[-2]
    edit(elsewhere / "work.md", "old", "new")
    assert (await go_on(playbook=elsewhere / "outer.yaml")).status == "succeeded"
    assert prompts(team["coder"])[1] == "new prompt"
