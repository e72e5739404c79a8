import sys

import pytest

from playcall.files import ValidationError
from playcall.host import default_config_path, load_config, parse_config, prepare
from playcall.host.planning.prepare import rebind
from tests.host.support import ONE_STEP, calling, write

SCRIPTED = {"adapter": "scripted", "replies": ["ok"]}

LAUNCHER_9 = """\
captain:
  adapter: claude
  model: claude-opus-4-8
  effort: high
  permissions: {mode: auto}
players:
  dev.coder:
    adapter: claude
    model: claude-opus-4-8[1m]
    effort: xhigh
    permissions: {mode: auto}
  dev.reviewer:
    adapter: codex
    model: gpt-5.5
    effort: xhigh
    permissions: {mode: auto, writablePaths: ['.git']}
  spare: gemini
layout: {window: {columns: 174, rows: 49}}
theme: auto
notifications: {player_finished: bell, turn_finished: desktop, turn_aborted: off}
playbooks:
  code:
    from: "@sublang/playbook/code/registry"
    roles: {coder: dev.coder}
  review:
    from: "@sublang/playbook/review/registry"
    roles:
      coder: dev.coder
      reviewer: {player: dev.reviewer, model: false, effort: low}
  decide:
    from: "@sublang/playbook/decide/registry"
    roles: {coder: dev.coder, reviewer: dev.reviewer}
"""


def faults(function, *arguments, **keys):
    with pytest.raises(ValidationError) as caught:
        function(*arguments, **keys)
    return str(caught.value)


def saved(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_upstream_launcher_config_loads_as_it_is(tmp_path, encoding):
    (tmp_path / "c.yaml").write_text(LAUNCHER_9, encoding, newline="\r\n")
    config = load_config(tmp_path / "c.yaml")
    plan = prepare("code", config, check_agents=False)
    assert config.notifications.turn_finished == "desktop"
    assert list(plan.entries) == ["code", "review"]
    assert str(plan.captain) == "claude:claude-opus-4-8@high"
    assert str(plan.entries["code"].roles["coder"].agent) == "claude:claude-opus-4-8[1m]@xhigh"
    reviewer = plan.entries["review"].roles["reviewer"]
    assert (reviewer.id, str(reviewer.agent)) == ("dev.reviewer", "codex@low")
    assert reviewer.agent.permissions.writable_paths == (".git",)
    assert list(prepare(None, config, check_agents=False).entries) == ["code", "review", "decide"]


def test_the_default_config_is_the_users_and_never_the_working_directorys(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("config.yaml", "playcall.yaml", "playcall/config.yaml"):
        saved(tmp_path / name, "captain: codex")
    assert load_config().captain is None
    with monkeypatch.context() as patch:
        patch.setenv("XDG_CONFIG_HOME", ".")
        assert load_config().captain is None
    saved(default_config_path(), "captain: claude")
    assert str(load_config().captain) == "claude"


def test_overlays_merge_in_order_and_each_resolves_its_own_paths(tmp_path):
    base = saved(tmp_path / "base.yaml", "players: {coder: {adapter: claude, model: a}, x: codex}")
    first = saved(tmp_path / "one.yaml", "players: {coder: {model: b, effort: low}, x: null}")
    last = "players: {coder: {model: c}}\nplaybooks: {job: {from: job.yaml}}"
    second = saved(tmp_path / "far/two.yaml", last)
    write(second.parent, job=ONE_STEP)
    config = load_config(base, [first, second])
    assert {name: str(it) for name, it in config.players.items()} == {"coder": "claude:c@low"}
    assert prepare("job", config, check_agents=False).root == "job"


def test_a_missing_file_and_one_that_is_no_map_are_refused(tmp_path):
    assert "gone.yaml: cannot be read" in faults(load_config, tmp_path / "gone.yaml")
    assert "must be a map" in faults(load_config, None, [saved(tmp_path / "l.yaml", "[1]")])


def test_all_of_a_configs_faults_come_together_with_their_lines(tmp_path):
    text = """\
playrs: {}
captain: clawd
players:
  Coder: claude
  captain: codex
  kimi: {adapter: kimi, effort: high}
playbooks:
  code: {players: {coder: claude}}
  review: {command: code}
"""
    lines = faults(load_config, saved(tmp_path / "c.yaml", text)).splitlines()
    expected = [
        (1, "did you mean 'players'?"),
        (2, "'clawd' is unknown (did you mean 'claude'?)"),
        (4, "is not a player id"),
        (5, "is a reserved name"),
        (6, "effort: 'high' is unknown (choose from off, on)"),
        (8, "`roles: {coder: dev.coder}`"),
        (9, "/code is already the command of code"),
    ]
    assert len(lines) == len(expected)
    for line, (number, words) in zip(lines, expected, strict=True):
        assert f"c.yaml:{number}: " in line
        assert words in line


def test_a_launch_reports_the_faults_of_called_playbooks_too(tmp_path):
    missing = {"adapter": "command", "command": ["no-such-program"]}
    blocks = {"review": {"roles": {"reviewr": "coder"}, "rounds": "three", "round": 1}}
    config = parse_config({"players": {"coder": missing}, "playbooks": blocks})
    message = faults(prepare, "code", config, players={"tester": "coder"}, options={"task": 1})
    for words in [
        "cannot find a program 'no-such-program'",
        "is not a role of review (did you mean 'reviewer'?)",
        "the role reviewer has no player (pass --player reviewer=AGENT",
        "playbooks.review.rounds: must have the type of its default",
        "is not an option of 'review' (did you mean 'rounds'?)",
        "--player tester: there is no such role",
        "--option task: there is no such option (did you mean 'tasks'?)",
    ]:
        assert message.count(words) == 1


def test_a_player_that_no_role_names_is_not_checked(tmp_path):
    absent = {"adapter": "command", "command": ["no-such-program"]}
    config = parse_config({"players": {"coder": SCRIPTED, "spare": absent}})
    assert list(prepare(write(tmp_path, job=ONE_STEP), config).players) == ["coder"]


def test_flags_alone_name_the_agents_and_a_player_stands_in_as_captain():
    players = {"coder": "claude:opus@high", "reviewer": "codex"}
    plan = prepare("code", players=players, options={"rounds": "5"}, check_agents=False)
    assert plan.entries["code"].roles["coder"] == plan.entries["review"].roles["coder"]
    assert plan.entries["review"].options == {"rounds": 5}
    assert str(plan.captain) == "claude:opus@high"


def test_a_captain_is_required_only_where_one_will_be_called(tmp_path):
    config = parse_config({"players": {"coder": SCRIPTED}})
    assert prepare(write(tmp_path, job=ONE_STEP), config).captain is None
    judged = write(tmp_path, job=ONE_STEP.replace("marker", "judge"))
    assert "judging the state work of job needs a Captain" in faults(prepare, judged, config)
    assert prepare(judged, config, captain="coder").captain.adapter == "scripted"


def test_parallel_branches_cannot_share_a_player():
    config = parse_config({"players": {"one": SCRIPTED}})
    message = faults(prepare, "decide", config, players={"coder": "one", "reviewer": "one"})
    assert "both use the player one" in message


def test_from_takes_a_built_in_a_file_or_a_python_object(tmp_path, monkeypatch):
    path = write(tmp_path, job=ONE_STEP)
    saved(tmp_path / "my_books.py", f"import playcall\nJOB = playcall.load({str(path)!r})")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "my_books", raising=False)

    def plan(name, origin):
        players = {"coder": SCRIPTED, "reviewer": SCRIPTED}
        return prepare(name, parse_config({"players": players, "playbooks": {name: origin}}))

    assert plan("review", {"from": "review"}).root == plan("review", None).root == "review"
    assert plan("job", {"from": str(path)}).root == "job"
    assert plan("job", {"from": "my_books:JOB"}).entries["job"].reference == "my_books:JOB"
    assert "holds the playbook 'job'" in faults(plan, "other", {"from": str(path)})
    assert "cannot import my_books:NOPE" in faults(plan, "job", {"from": "my_books:NOPE"})
    assert "there is no file" in faults(plan, "job", {"from": "jb.yaml"})
    assert "did you mean 'review'?" in faults(prepare, "reveiw")


def test_a_call_that_cannot_work_is_a_fault_with_its_line(tmp_path):
    config = parse_config({"players": {"coder": SCRIPTED}})
    path = write(tmp_path, outer=calling("iner"), inner=ONE_STEP)
    message = faults(prepare, path, config)
    assert "outer.yaml:10: states.nested.call: there is no playbook 'iner'" in message
    assert "did you mean 'inner'?" in message
    path = write(tmp_path, outer=calling("inner"), inner=calling("outer"))
    assert "calls in a circle: outer -> inner -> outer" in faults(prepare, path, config)


def player_ids(plan):
    return [player.id for player in plan.entries["review"].roles.values()]


def test_a_role_given_to_another_agent_shares_no_conversation():
    config = parse_config(
        {"players": {"coder": "claude"}, "playbooks": {"review": {"roles": {"reviewer": "coder"}}}}
    )
    change = {"players": {"coder": "codex"}, "check_agents": False}
    shared = prepare("review", config, check_agents=False)
    assert player_ids(shared) == ["coder", "coder"]
    assert player_ids(prepare("review", config, **change)) == ["coder.2", "coder"]
    assert player_ids(rebind(shared, **change)) == ["coder.2", "coder"]


def test_a_role_that_changes_its_model_keeps_its_conversation():
    config = parse_config(
        {
            "players": {"dev.coder": "claude", "reviewer": "codex"},
            "playbooks": {"review": {"roles": {"coder": "dev.coder"}}},
        }
    )
    plan = prepare("review", config, check_agents=False)
    for kept in (None, config):
        later = rebind(plan, kept, players={"coder": "claude:haiku"}, check_agents=False)
        assert player_ids(later) == ["dev.coder", "reviewer"]
