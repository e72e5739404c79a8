"""``run --dry-run``, with no config and no agent."""

import pytest

from tests.authoring.release import TASK, plan_in
from tests.support.docs import ROOT


@pytest.fixture
def walk(cli):
    plan_in(cli.work)

    def walk(*flags, playbook="release.yaml"):
        done = cli("run", playbook, "--dry-run", "--json", *flags)
        assert done.code == (0 if done.json.get("success") else 2)
        return done.json, " ".join(f"{it['stateId']}:{it['outcome']}" for it in done.json["steps"])

    return walk


def test_the_default_walk_succeeds_and_leaves_nothing_behind(cli, walk):
    before = sorted(cli.work.parent.rglob("*"))
    result, route = walk(TASK, "--option", "tone=witty")
    assert route == (
        "change:done implement:done test:passed review:approved "
        "lint:done audit:audited notes:done verify:done confirm:ship tag:done"
    )
    steps = {step["stateId"]: step for step in result["steps"]}
    assert steps["notes"]["prompt"].startswith("Write witty release notes, signed writer.")
    assert steps["confirm"]["question"] == "<reply of audit> Release it?"
    assert steps["tag"]["env"] == {"NOTE": TASK}
    assert result["output"] == {"commit": "<commit>"}
    assert sorted(cli.work.parent.rglob("*")) == before


def test_a_script_is_shown_and_not_run(cli):
    done = cli(
        "run", cli.playbook("p", {"a": {"run": "touch ran\x1b[8m", "next": "done"}}), "--dry-run"
    )
    assert "│ $ touch ran\\x1b[8m\n" in done.out
    assert [path.name for path in cli.work.iterdir()] == ["p.yaml"]


def test_a_typed_field_is_a_stand_in_or_must_fit_its_schema(cli, walk):
    routes = [{"when": "score >= 8", "to": "done"}, {"to": "poor"}]
    graded = {"fields": {"score": {"type": "integer", "maximum": 10}}, "next": routes}
    states = {"a": {"role": "coder", "prompt": "x", "outcomes": {"graded": graded}}}
    book = cli.playbook("p", states | {"poor": {"final": "failure"}}, roles=["coder"])
    assert walk(playbook=book)[0]["steps"][0]["assumed"]
    assert not walk("--field", "score='3'", playbook=book)[0]["success"]
    refused = cli("run", book, "--dry-run", "--field", "score=11")
    assert (refused.code, "maximum of 10" in refused.err) == (1, True)


def test_the_task_may_come_from_a_pipe(cli, walk):
    assert f"commit it: {TASK}\n" in cli("run", "fix.yaml", "--dry-run", stdin=TASK).out
    assert "commit it: <task>\n" in cli("run", "fix.yaml", "--dry-run").out


def test_choices_are_taken_in_order_and_then_the_loop_ends(walk):
    flags = "--choose", "fix.test=broken,passed", "--choose", "review=changes"
    result, route = walk(*flags, "--field", "findings=Too slow")
    assert route.startswith(
        "change:done implement:done test:broken implement:done test:passed review:changes "
        "implement:done test:passed review:approved lint"
    )
    assert "<log>Too slow" in result["steps"][6]["prompt"]


def test_mishaps_take_restart_on_error_and_the_boss(walk):
    result, route = walk("--choose", "implement=error,needsBossReply", "--choose", "audit=error")
    assert route == (
        "change:done implement:error implement:needsBossReply implement:done test:passed "
        "review:approved lint:done audit:error verify:error"
    )
    assert "Reply: <answer to implement>" in result["steps"][3]["prompt"]
    assert result["state"]["stateId"] == "dropped"
    assert walk("--choose", "review=error")[0]["outcome"] == "failed"


def test_a_condition_is_assumed_until_its_field_is_given(cli, walk):
    routes = [{"when": "score >= 8", "to": "done"}, {"when": "score < 2", "to": "bad"}, {"to": "a"}]
    outcomes = {"graded": {"fields": {"score": "1 to 10"}, "next": routes}}
    states = {"a": {"role": "r", "prompt": "Go", "outcomes": outcomes}, "bad": {"final": "failure"}}
    name = cli.playbook("grade", states, roles=["r"])

    def ways(*flags):
        return [(it["next"], it["assumed"]) for it in walk(*flags, playbook=name)[0]["steps"]]

    assert ways() == [("done", True)]
    assert ways("--choose", "a=a,bad") == [("a", True), ("bad", True)]
    assert ways("--field", "score=1") == [("bad", False)]
    assert "still looping" in walk("--field", "score=5", playbook=name)[0]["error"]["message"]


@pytest.mark.parametrize("playbook", ["code", "review", "decide", ROOT / "examples/fix.yaml"])
def test_what_ships_walks_to_success(walk, playbook):
    assert walk(playbook=playbook)[0]["success"]


def test_slips_get_hints_before_anything_is_shown(cli, walk):
    slips = "--choose", "reveiw=changes", "--choose", "test=borken", "--field", "finding=x"
    done = cli("run", "release.yaml", "--dry-run", *slips)
    assert (done.code, done.out) == (1, "")
    for meant in ("review", "broken", "findings"):
        assert f"did you mean {meant!r}?" in done.err
    assert "add --dry-run" in cli("run", "release.yaml", "x", "--choose", "test=broken").err
    unused = cli("run", "release.yaml", "--dry-run", "--choose", "confirm=ship,rework")
    assert "no use for --choose confirm=rework" in unused.err


def test_a_terminal_is_asked_at_each_fork(cli):
    outcomes = {"good": {"next": "done"}, "broken": {"next": "bad"}}
    name = cli.playbook("p", {"a": {"run": "x", "outcomes": outcomes}, "bad": {"final": "failure"}})
    with cli.terminal("run", name, "--dry-run") as terminal:
        terminal.wait_for("which way?")
        terminal.type("borken\r")
        terminal.wait_for("did you mean 'broken'?")
        terminal.type("2\r")
        terminal.wait_for("Ended in failure")
