import json

import pytest

from tests.harness.labs import PUPPET, goals, run_lab
from tests.support.fake_model import FakeModel, Text

DIME = {"inputUsdPerToken": 0.001, "outputUsdPerToken": 0, "asOf": "today", "source": "test"}
ENDLESS = {
    "schema": 1,
    "id": "endless",
    "roles": ["coder"],
    "input": "task",
    "adjudicate": "marker",
    "start": "work",
    "states": {
        "work": {
            "role": "coder",
            "prompt": "{{ task }}",
            "outcomes": {"again": {"next": "work"}, "over": {"next": "done"}},
        },
        "done": {"final": "success"},
    },
}


@pytest.mark.parametrize(("cap", "passes"), [(1, 10), (0.3, 3)])
async def test_nobody_starts_once_the_total_cap_is_spent_to_the_cent(tmp_path, cap, passes):
    execution = {"concurrency": 1, "caps": {"maxTotalUsd": cap}}
    cases = goals(*["spend 0.1"] * 12)
    run = (await run_lab(tmp_path, PUPPET, cases=cases, execution=execution)).run()
    assert (run.state, run.totals.participants, run.totals.passed) == ("stopped", passes, passes)
    assert run.totals.spend.usd == cap


@pytest.mark.parametrize("key", ["maxUsd", "maxTotalUsd"])
async def test_a_playbook_makes_no_call_once_a_cap_is_spent_to_the_cent(tmp_path, key):
    with FakeModel(default=Text('FSM-RESULT: {"guard": "again"}')) as fake:
        coder = {"adapter": "openai", "model": "m", "baseUrl": f"{fake.url}/v1"}
        (tmp_path / "lab").mkdir()
        (tmp_path / "lab/team.yaml").write_text(json.dumps({"players": {"coder": coder}}))
        (tmp_path / "lab/endless.yaml").write_text(json.dumps(ENDLESS))
        actor = {"type": "playbook", "playbook": "endless.yaml", "config": "team.yaml"}
        keys = {"execution": {"caps": {key: 1}}, "rates": {"m": DIME}}
        run = (await run_lab(tmp_path, actor, cases=goals("Go on."), **keys)).run()
    assert (len(fake.model_requests), run.totals.passed) == (10, 0)
