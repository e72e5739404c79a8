import pytest

from playcall import harness
from playcall.files import ValidationError
from playcall.harness.actors.registry import RegistryError
from playcall.harness.evidence.rundir import RunDirectoryError
from playcall.harness.planning.planner import make_plan
from tests.harness.labs import (
    PUPPET,
    UNCONFINED,
    Puppet,
    environment,
    playcall_eval,
    run_lab,
    scripted,
    shell,
    write_lab,
)

OK = scripted("ok")
CAP = {"execution": {"caps": {"maxUsd": 1}}}
TERMINAL = {"source": "terminal-product", "product": {"name": "p", "publicSurfaces": []}}


@pytest.mark.parametrize(
    ("actors", "keys", "message"),
    [
        ([OK], {"executoin": {}}, r"lab\.yaml:\d+: executoin: unknown key.*'execution'"),
        ([OK], {"subject": {"source": "clone"}}, "serve: is missing"),
        ([OK], {"subject": {"source": "workspace", "path": "gone"}}, "no folder gone"),
        ([OK], {"subject": {"source": "app-url"}}, "appUrl: is missing"),
        ([OK], {"subject": TERMINAL}, "these fit: codex-exec"),
        ([OK], {"execution": {"target": "e2b-desktop"}}, "unsupported: the hosted target 'e2b"),
        ([OK], {"execution": {"repeats": 0}}, "repeats"),
        ([OK], {"execution": {"repeats": 10**9}}, "over 10,000,000"),
        ([OK], {"policies": {"approval": {"allow": ["read"]}}}, "pre-grant-allowlist"),
        ([OK], {"review": {"scorer": {"ref": "none.py"}}}, "no Python file"),
        ([OK], {"cases": []}, "holds no case"),
        ([], {}, "lists no actor"),
        ([OK, OK], {}, "its own `id`"),
        ([OK | {"id": "../up"}], {}, "letters, digits"),
        ([OK | {"mission": None}], {}, "has no goal"),
        ([OK | {"playbook": "x"}], {}, "playbook: has no effect"),
        ([OK | {"lanes": [{"id": "a"}, {"id": "a"}]}], {}, "two lanes"),
        ([{"type": "agnet"}], {}, "did you mean 'agent'"),
        ([{"type": "claude-agent-sdk"}], {}, "use `agent` with the adapter `claude`"),
        ([{"type": "agent"}], {}, "agent: is missing"),
        ([{"type": "codex-app-server", "agent": "claude"}], {}, "needs the adapter 'codex'"),
        (
            [{"type": "agent", "agent": {"adapter": "command", "command": "./no"}}],
            {},
            "cannot find",
        ),
        ([{"type": "playbook", "playbook": "gone.yaml"}], {}, r"gone\.yaml"),
        ([{"type": "agent", "agent": "clade"}], {}, r"\.agent: 'clade' is unknown"),
        ([OK | {"reasoningEffort": "hi"}], {}, r"\.reasoningEffort: 'hi' is unknown"),
        ([{"type": "agent", "agent": {"adapter": "openai"}}], {}, "agent: the openai adapter"),
        ([OK], {"scenario": {"check": " "}}, "`check` is blank"),
        ([OK], {"scenario": {"check": None}}, "check: has no value"),
        ([OK], {"scenario": {"check": "true", "checkFiles": None}}, "checkFiles: has no value"),
        ([OK], {"review": {"scorer": None}}, "scorer: has no value"),
        ([OK], {"scenario": {"checkFiles": "."}}, "no `check` to run them"),
        ([{"type": "agent", "agent": "gemini:home-made"}], CAP, "home-made has no known price"),
        ([shell("true")], CAP, "reports no cost"),
        ([{"type": "agent", "agent": "openai:home-made"}], CAP, "home-made has no known price"),
        ([{"type": "codex-exec"}], {"subject": TERMINAL}, "(?s)maxMinutes.*CODEX_API_KEY"),
    ],
)
async def test_a_bad_lab_is_refused_before_anything_happens(tmp_path, actors, keys, message):
    with pytest.raises(ValidationError, match=message):
        await run_lab(tmp_path, *actors, **keys)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("adapter", ["claude", "codex", "gemini"])
def test_a_cap_needs_a_key_or_a_price_where_a_subscription_may_pay(tmp_path, adapter):
    def plan(env=(), **keys):
        agent = {"adapter": adapter, "model": "gpt-5", "command": "true", "clearEnv": True}
        actor = {"type": "agent", "agent": agent | {"env": dict(env)}}
        return make_plan(harness.load_lab(write_lab(tmp_path, actor, **CAP, **keys)))

    with pytest.raises(ValidationError, match="a subscription may be paying"):
        plan()
    rate = {"inputUsdPerToken": 1, "outputUsdPerToken": 1, "asOf": "2026-01-01", "source": "us"}
    assert len(plan(rates={"GPT-5": rate})) == 1
    assert len(plan({"ANTHROPIC_API_KEY": "dummy", "GEMINI_API_KEY": "dummy"})) == 1


def test_a_case_that_lacks_the_check_of_its_fellows_is_pointed_out(tmp_path):
    cases = [{"id": "a", "goal": "g", "check": "false"}, {"id": "b", "goal": "g"}]
    (warning,) = make_plan(harness.load_lab(write_lab(tmp_path, OK, cases=cases))).warnings
    assert "the case 'b' has no check" in warning


def test_keys_for_hosted_sandboxes_warn_by_name(tmp_path):
    keys = {"schema": "humanish.lab.v2", "policies": {"allowPrivateRepoAccess": False}}
    lab = harness.load_lab(write_lab(tmp_path, OK, execution={"caps": {"maxJobs": 1}}, **keys))
    assert [warning.split(": ")[1] for warning in lab.warnings] == [
        "execution.caps.maxJobs",
        "policies.allowPrivateRepoAccess",
    ]


async def test_participants_are_actors_by_lanes_by_cases_by_repeats(tmp_path):
    actors = scripted("a", id="one"), scripted("b", id="two", count=2)
    directory = await run_lab(tmp_path, *actors, cases=2, execution={"repeats": 2})
    assert {row.id for row in directory.rows()} == {
        f"{arm}/{case}/{repeat}"
        for arm in ("one", "two/lane-1", "two/lane-2")
        for case in ("c0", "c1")
        for repeat in (1, 2)
    }
    run = directory.run()
    assert (run.planned, run.totals.passed, run.verdict, run.state) == (12, 12, "pass", "finished")


async def test_nothing_runs_until_the_lab_is_live(tmp_path):
    actor = shell(f"touch {tmp_path}/ran; echo ok")
    dry = await run_lab(tmp_path, actor, scenario={"mode": None}, execution=UNCONFINED)
    assert (dry.run().verdict, list(dry.rows())) == ("contract_proof_only", [])
    assert not (tmp_path / "ran").exists()
    assert (await run_lab(tmp_path, actor)).run().verdict == "pass"
    with pytest.raises(RunDirectoryError, match="a dry run cannot replace"):
        await run_lab(tmp_path, actor, scenario={"mode": None})


async def test_a_folder_with_other_files_is_left_alone(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/thesis.txt").touch()
    with pytest.raises(RunDirectoryError, match="holds other files"):
        await run_lab(tmp_path, OK)
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["thesis.txt"]


@pytest.mark.parametrize("taken", ["agent", "puppet"])
def test_an_id_cannot_be_registered_twice(taken):
    with pytest.raises(RegistryError, match="already"):
        harness.register_actor(type("Rival", (Puppet,), {"id": taken}))


def test_another_package_adds_an_actor_by_entry_point(tmp_path):
    def install(name):
        (info := tmp_path / f"site/{name}-1.dist-info").mkdir(parents=True)
        (info / "METADATA").write_text(f"Name: {name}\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[playcall.actors]\nguest = {name}:Guest\n")
        source = "from tests.harness.labs import Puppet\nclass Guest(Puppet): id = 'guest'\n"
        (tmp_path / f"site/{name}.py").write_text(source)

    env = environment(tmp_path)
    env["PYTHONPATH"] += f":{tmp_path}/site"
    lab = write_lab(tmp_path, PUPPET | {"type": "guest"})
    install("first")
    assert playcall_eval(tmp_path, lab, "--json", env=env).returncode == 0
    install("second")
    clash = playcall_eval(tmp_path, lab, env=env)
    assert (clash.returncode, "is taken by" in clash.stderr) == (1, True)
