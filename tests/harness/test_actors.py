"""Every actor against the contract, with the real agent programs and a fake model."""

import json
import re

import attrs
import pytest
import trio

from playcall import harness
from playcall.agents.secrets.redaction import Redaction
from playcall.harness.lab.personas import PATIENCE
from playcall.harness.resources.shared import open_shared
from tests.harness.labs import PUPPET, UNCONFINED, Puppet, all_text, run_one, shell, write_lab
from tests.support.fake_model import FakeModel, Hang, HttpError, Text
from tests.support.real_agents import CODEX_CONFIG, KEY, agent_block, shell_call

PERSONA = "name: Tester\ntraits: {patience: low}\n"
TERMINAL = {"source": "terminal-product", "product": {"name": "tool", "publicSurfaces": ["--help"]}}
MARKER = 'FSM-RESULT: {"guard": "done"}'
PLAYBOOK = """\
{schema: 1, id: p, description: d, roles: [a], input: task, adjudicate: marker, start: s,
 states: {s: {role: a, prompt: "{{ task }}", next: z}, z: {final: success}}}
"""
ALLOW = {"approval": {"mode": "pre-grant-allowlist", "allow": ["bash:touch allowed"]}}


def as_playbook(folder, agent, text=PLAYBOOK):
    folder.mkdir(exist_ok=True)
    (folder / "play.yaml").write_text(text)
    (folder / "team.yaml").write_text(json.dumps({"players": {"a": agent}}))
    return {"type": "playbook", "playbook": "play.yaml", "config": "team.yaml"}


def entry(name, fake, tmp_path):
    """The lab entry and the adapter for `claude`, `codex`, `gemini` or `playbook`."""
    adapter = "claude" if name == "playbook" else name
    agent = agent_block(adapter, fake, tmp_path)
    if name == "playbook":
        return as_playbook(tmp_path / "lab", agent), adapter
    return {"type": "codex-app-server" if name == "codex" else "agent", "agent": agent}, adapter


def codex_exec(fake, tmp_path):
    """Its home is new each time, so the fake model is named on the command line."""
    agent = agent_block("codex", fake, tmp_path)
    top, provider = CODEX_CONFIG.format(url=fake.url).split("[model_providers.fake]\n")
    settings = [*top.splitlines(), *(f"model_providers.fake.{it}" for it in provider.splitlines())]
    for setting in settings:
        agent["command"] += ["-c", setting.replace("FAKE_KEY", "CODEX_API_KEY").replace(" ", "")]
    agent["env"] = {"PATH": agent["env"]["PATH"], "CODEX_API_KEY": KEY}
    keys = {"subject": TERMINAL, "scenario": {"caps": {"maxUsd": 1, "maxMinutes": 2}}}
    return {"type": "codex-exec", "agent": agent, "model": "gpt-5"}, keys


def answering(template, script=()):
    """Plays the script, and then ends with the nonce that the prompt gave."""
    replies = iter(script)

    def reply(request):
        nonce = re.search(r"NONCE=(\w+)", json.dumps(request.body))
        return next(replies, Text(template.format(nonce=nonce and nonce[1])))

    return reply


@pytest.mark.parametrize("name", ["claude", "codex", "gemini", "playbook", "codex-exec"])
async def test_every_actor_conforms(tmp_path, name):
    (tmp_path / "personas").mkdir()
    (tmp_path / "personas/tester.yaml").write_text(PERSONA)
    adapter = {"playbook": "claude", "codex-exec": "codex"}.get(name, name)
    script = [shell_call(adapter, "touch asked")]
    said = "It is heron-lantern-4417. HUMANISH_ACTOR_VERDICT=passed HUMANISH_ACTOR_NONCE={nonce}\n"
    reply = answering(said + MARKER.replace("{", "{{").replace("}", "}}"), script)
    with FakeModel(intercept=reply) as fake:
        if name == "codex-exec":
            actor, keys = codex_exec(fake, tmp_path)
        else:
            actor, keys = entry(name, fake, tmp_path)[0], {}
        lab = write_lab(tmp_path / "lab", actor | {"persona": "tester"}, **keys)
        assert await harness.check_conformance(lab) == []
    assert PATIENCE["low"] in json.dumps(fake.model_requests[1].body)


@pytest.mark.parametrize("name", ["claude", "codex", "gemini", "playbook"])
async def test_an_allowed_command_runs_and_a_declined_one_does_not(tmp_path, name):
    with FakeModel(default=Text(f"Done.\n{MARKER}")) as fake:
        actor, adapter = entry(name, fake, tmp_path)
        fake.script += [shell_call(adapter, f"touch {it}") for it in ("allowed", "declined")]
        scenario = {"check": "test -e allowed && test ! -e declined"}
        row, trace = await run_one(tmp_path, actor, policies=ALLOW, scenario=scenario)
    assert row.verdict == "pass", row.reason
    assert [(it.title, it.status) for it in trace.items if it.kind == "approval"] == [
        ("bash: touch allowed", "accept"),
        ("bash: touch declined", "decline"),
    ]
    assert (trace.counts["approvals"], trace.token_usage.input) == (2, 300)
    assert KEY not in all_text(tmp_path / "out")


@pytest.mark.parametrize("name", ["claude", "codex", "gemini", "playbook"])
async def test_deny_all_ends_the_participant(tmp_path, name):
    with FakeModel(default=Hang()) as fake:
        actor, adapter = entry(name, fake, tmp_path)
        fake.script.append(shell_call(adapter, "touch no"))
        row, _ = await run_one(tmp_path, actor, policies={"approval": {"mode": "deny-all"}})
    assert (row.completion_reason, row.verdict) == ("blocked_approval", "blocked")


@pytest.mark.parametrize("name", ["codex", "playbook"])
async def test_a_cap_ends_an_agent_in_mid_turn(tmp_path, name):
    with FakeModel(default=Hang()) as fake:
        actor, adapter = entry(name, fake, tmp_path)
        fake.script.append(shell_call(adapter, "true"))
        row, _ = await run_one(tmp_path, actor, execution={"caps": {"maxUsd": 1e-6}})
    assert (row.stop_cause, row.verdict, row.spend.usd > 0) == ("spend_limit", "fail", True)


@pytest.mark.parametrize(
    ("verdict", "reason"),
    [
        ("= PASSED humanish_actor_nonce = {nonce}", "goal_satisfied"),
        ("=blocked HUMANISH_ACTOR_NONCE={nonce}", "blocked_approval"),
        ("=failed HUMANISH_ACTOR_NONCE={nonce}", "gave_up"),
        ("=passed HUMANISH_ACTOR_NONCE=0123", "actor_error"),
        (
            "=failed HUMANISH_ACTOR_NONCE={nonce}, not\n"
            "HUMANISH_ACTOR_VERDICT=passed HUMANISH_ACTOR_NONCE={nonce}",
            "actor_error",
        ),
    ],
)
async def test_codex_exec_goes_by_the_verdict_with_its_nonce(tmp_path, verdict, reason):
    with FakeModel(intercept=answering(f"Tried it.\nHUMANISH_ACTOR_VERDICT{verdict}")) as fake:
        actor, keys = codex_exec(fake, tmp_path)
        row, trace = await run_one(tmp_path, actor, **keys)
    assert (row.completion_reason, len(trace.persona.prompt_digest)) == (reason, 12)
    assert trace.estimated_cost["estimatedCostUsd"] > 0


@pytest.mark.parametrize("sandbox", ["auto", "none"])
async def test_codex_exec_is_sandboxed_and_gets_one_key(tmp_path, monkeypatch, sandbox):
    monkeypatch.setenv("OTHER_TOKEN", "another-credential")
    command = f"touch inside {tmp_path}/outside; ls; echo keys: $(env | grep -c -e _KEY -e _TOKEN)"
    command = f'touch "$TMPDIR/own" && {command}'
    with FakeModel([shell_call("codex", command), HttpError(400)]) as fake:
        actor, keys = codex_exec(fake, tmp_path)
        row, trace = await run_one(tmp_path, actor, **keys, execution={"sandbox": sandbox})
    assert trace.items[0].command.output_tail.endswith("inside\nkeys: 0\n")
    assert not (tmp_path / "outside").exists()
    assert fake.model_requests[0].headers["authorization"] == f"Bearer {KEY}"
    assert (row.completion_reason, trace.counts["commands"]) == ("actor_error", 1)


@pytest.mark.parametrize(
    ("state", "reason"),
    [
        ("{run: echo tested, next: z}", "turn_completed"),
        ("{run: 'false', outcomes: {y: {next: z}, n: {next: bad}}}", "step_failed"),
        ("{run: 'false', next: z}", "actor_error"),
        ("{ask: 'May I?', outcomes: {y: {next: z}, n: {next: bad}}}", "blocked_approval"),
    ],
)
async def test_how_a_playbook_ends(tmp_path, state, reason):
    bad = ", bad: {final: failure}" * ("bad" in state)
    text = PLAYBOOK.replace("next: z}", f"next: t}}, t: {state}{bad}")
    agent = {"adapter": "scripted", "replies": [f"Changed it.\n{MARKER}"]}
    row, trace = await run_one(tmp_path, as_playbook(tmp_path / "lab", agent, text))
    assert row.completion_reason == reason
    assert trace.items[0].title == "a: Message"
    assert [item.kind for item in trace.items[1:]] == ["command"] * ("run" in state)


@harness.register_actor
class Sloppy(Puppet):
    id = "sloppy"

    async def run(self, input):
        changes = {
            "redaction": {"redaction": Redaction()},
            "persona": {"persona": None},
            "deadline": {"timeout_ms": 60_000},
            "signal": {"signal": type(input.signal)()},
        }
        return await super().run(attrs.evolve(input, **changes[self.setup.entry.options["drop"]]))


@pytest.mark.parametrize(
    ("drop", "breach"),
    [
        ("redaction", "run to its end: summary.json holds the planted secret"),
        ("persona", "run to its end: the persona did not reach the prompt"),
        ("deadline", "with no time: it ended as turn_completed, not timed_out"),
        ("signal", "aborted at once: it ended as turn_completed, not harness_aborted"),
    ],
)
async def test_the_conformance_check_finds_breaches(tmp_path, drop, breach):
    lab = write_lab(tmp_path, PUPPET, shell("cat"), {"type": "sloppy", "options": {"drop": drop}})
    breaches = await harness.check_conformance(lab)
    assert f"sloppy, {breach}" in breaches
    assert [it for it in breaches if not it.startswith("sloppy")] == []


async def test_a_shared_resource_is_opened_once_and_replaced_when_dead():
    log = []

    class Resource:
        alive = True

        async def __aenter__(self):
            log.append("opened")
            return self

        async def __aexit__(self, *error):
            log.append("closed")

    async def use(shared):
        async with shared.use(Resource, alive=lambda it: it.alive) as resource:
            return resource

    async with open_shared() as shared:
        async with trio.open_nursery() as nursery:
            for _ in range(3):
                nursery.start_soon(use, shared)
        assert log == ["opened"]
        (await use(shared)).alive = False
        assert (await use(shared)).alive
    assert sorted(log) == ["closed", "closed", "opened", "opened"]


@pytest.mark.parametrize("permissions", [{}, {"fileWrite": "deny"}])
@pytest.mark.parametrize("in_playbook", [False, True])
async def test_unconfined_codex_reaches_neither_the_answers_nor_its_neighbours(
    tmp_path, in_playbook, permissions
):
    places = f"{tmp_path}/lab/test.sh {tmp_path}/lab/cases.jsonl {tmp_path}/out/run.json"
    command = f"cat {places}; ls ../..; touch ../planted {tmp_path}/planted"
    with FakeModel([shell_call("codex", command)], default=Text(MARKER)) as fake:
        agent = agent_block("codex", fake, tmp_path, permissions=permissions)
        playbook = as_playbook(tmp_path / "lab", agent)
        (tmp_path / "lab/test.sh").write_text("test ! -e ../planted  # the-answer")
        scenario = {"check": "sh test.sh", "checkFiles": "test.sh"}
        actor = playbook if in_playbook else {"type": "agent", "agent": agent}
        row, _ = await run_one(tmp_path, actor, cases=1, scenario=scenario, execution=UNCONFINED)
    seen = fake.model_requests[1].body["input"][-1]["output"]
    assert len(re.findall("^(?:cat|ls|touch): ", seen, re.MULTILINE)) == 6, seen
    assert (row.verdict, (tmp_path / "planted").exists()) == ("pass", False)
