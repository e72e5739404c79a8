"""The spend cap and the default limit on visits, from the command line."""

import itertools
import json
import signal
import time

import pytest

from tests.cli.plays import marked, one_player, suggested
from tests.support.fake_model import Text
from tests.support.processes import running_in
from tests.support.real_agents import agent_block, shell_call


@pytest.mark.parametrize(
    ("adapter", "cap"),
    [*itertools.product(["claude", "codex"], [0.000001, 0.002]), ("gemini", 0.0002)],
)
def test_a_real_agent_is_stopped_at_the_cap_and_goes_on_in_its_conversation(
    cli, fake, tmp_path, adapter, cap
):
    cli.configure(players={"coder": agent_block(adapter, fake, tmp_path / "coder")})
    fake.intercept = lambda request: time.sleep(0.3)  # An instant model outruns any reader.
    fake.script.append(shell_call(adapter, "echo the-first-command"))
    fake.default = shell_call(adapter, "echo more")
    capped = cli("run", one_player(cli), "Go.", "--max-usd", cap, "--json")
    assert (capped.code, capped.json["error"]["name"]) == (2, "SpendCapReached")
    assert not running_in(cli.work)
    spend = capped.json["spend"]
    assert cap < spend["chargedUsd"] + spend["estimatedUsd"] < cap + 0.002

    fake.default = Text(marked("Done."))
    assert cli.shell(*suggested(capped.err)).code == 0
    assert "the-first-command" in json.dumps(fake.model_requests[-1].body)


@pytest.mark.parametrize("adapter", ["claude", "codex", "gemini"])
def test_a_run_whose_last_answer_passes_the_cap_says_so(cli, fake, tmp_path, adapter):
    cli.configure(players={"coder": agent_block(adapter, fake, tmp_path / "coder")})
    fake.default = Text(marked("Done."))
    done = cli("run", one_player(cli), "Go.", "--max-usd", "0.000001")
    assert (done.code, len(fake.model_requests)) == (0, 1)
    assert "has passed its cap of $0.000001" in done.err


def test_a_model_with_no_price_cannot_run_on_under_a_cap(cli, fake, tmp_path):
    coder = agent_block("claude", fake, tmp_path / "coder", model="claude-future-9")
    cli.configure(players={"coder": coder})
    fake.default = shell_call("claude", "echo more")
    stopped = cli("run", one_player(cli), "Go.", "--max-usd", 1, "--json")
    assert (stopped.code, stopped.json["error"]["name"]) == (2, "SpendUnknown")

    fake.script += [fake.default] * 3
    fake.default = Text(marked("Done."))
    rate = {"inputUsdPerToken": 1e-6, "outputUsdPerToken": 1e-6, "asOf": "now", "source": "me"}
    cli.configure(players={"coder": coder}, rates={"claude-future-9": rate})
    assert cli("resume", stopped.json["sessionId"], "--reload").code == 0


def endless(cli, command):
    again = {"again": {"next": "work"}, "over": {"next": "done"}}
    states = {"work": {"role": "coder", "prompt": "Go.", "outcomes": again, "idempotent": True}}
    agent = {"adapter": "command", "command": ["sh", "-c", f'{command}; echo "$0"', AGAIN]}
    cli.configure(players={"coder": agent})
    return cli.playbook("endless", states, roles=["coder"], adjudicate="marker")


AGAIN = marked("More.", "again")


def test_visits_are_counted_across_a_crash(cli):
    playbook = endless(cli, 'echo >> calls; [ "$(wc -l < calls)" -ne 60 ] || kill -9 $PPID')
    assert cli("run", playbook).code == -signal.SIGKILL
    stopped = cli("resume", cli.only_session()["sessionId"])
    assert (stopped.code, len(cli.lines("calls"))) == (2, 100 + 1)
    assert "work has had 100 visits" in stopped.err
    assert (cli.shell(*suggested(stopped.err)).code, len(cli.lines("calls"))) == (2, 200 + 1)


def test_check_points_at_a_loop_that_nothing_ends(cli):
    checked = cli("check", endless(cli, "true"), "--json")
    [warning] = checked.json["warnings"]
    assert "endless.yaml:1: states.work: a run stops after 100 visits to this loop" in warning
    assert (checked.code, checked.err) == (0, f"warning: {warning}\n")


@pytest.mark.parametrize("bound", ["1000", "options.rounds"])
def test_check_points_at_a_loop_that_counts_past_the_limit(cli, bound):
    routes = [{"when": f"visits.work < {bound}", "to": "work"}, {"to": "done"}]
    states = {"work": {"captain": True, "prompt": "Go.", "next": routes}}
    assert (
        "after 100 visits" in cli("check", cli.playbook("job", states, options={"rounds": 500})).err
    )


@pytest.mark.parametrize(
    "work",
    [
        {"run": "true", "outcomes": {"ok": {"next": "done"}, "not": {"next": "work"}}},
        {"captain": True, "prompt": "Go.", "next": "work", "max_visits": 3, "on_limit": "done"},
        {
            "captain": True,
            "prompt": "Go.",
            "next": [{"when": "visits.work < 3", "to": "work"}, {"to": "done"}],
        },
    ],
)
def test_check_lets_other_loops_be(cli, work):
    assert cli("check", cli.playbook("job", {"work": work}), "--json").json["warnings"] == []


@pytest.mark.parametrize("name", ["code", "review", "decide"])
def test_the_built_ins_have_no_such_loop(cli, name):
    assert cli("check", name, "--json").json["warnings"] == []
