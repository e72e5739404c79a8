"""A plain text field never takes the route that its words deny."""

import json

import pytest

import playcall
from tests.runtime.kit import book, child_result, run, team


async def route_taken(when, about, said):
    """True or False, or None if the run stopped."""
    outcome = {"fields": {"answer": about}, "next": [{"when": when, "to": "end"}, {"to": "bad"}]}
    playbook = book(f"""
        audit: {{role: coder, prompt: Audit., outcomes: {{audited: {json.dumps(outcome)}}}}}
        end: {{final: success}}
        bad: {{final: failure}}
    """)
    result = await run(playbook, team(judge=[{"guard": "audited", "answer": said}]))
    assert result.outcome == "terminal" or when in result.error.message
    return result.success


@pytest.mark.parametrize(
    ("when", "about", "said", "taken"),
    [
        ("answer", "true or false", "true", True),
        ("answer", "true or false", "false", False),
        ("answer", "The verdict", "**No.**", False),
        ("answer", "The verdict", "No, it leaks.", None),
        ("answer", "The verdict", "unsafe", None),
        ("answer", "Whether it is safe", "It leaks.", None),
        ("answer", "Is it safe?", "maybe", None),
        ("answer", "What must change", "Nothing checks the input.", None),
        ("answer", "The verdict", "It leaks", None),
        ("answer", "The verdict", "probably", None),
        ("not answer", "What must change", "", True),
        ("answer != ''", "What must change", "No test covers it.", True),
        ("answer != 'false'", "true or false", "False", False),
        ("answer | int == 0", "How many bugs", "3 critical bugs", None),
        ("answer | int == 0", "How many bugs", "0", True),
        ("answer >= '8'", "A score", "bad", None),
        ("not answer.bugs", "A report", '{"bugs": 3}', None),
    ],
)
async def test_a_route_is_taken_only_on_what_the_text_says(when, about, said, taken):
    assert await route_taken(when, about, said) is taken


@pytest.mark.parametrize(
    "state",
    [
        '{role: coder, prompt: "Fix {{ task.bugs }}", next: end}',
        '{captain: true, prompt: "Fix {{ task.bugs }}", next: end}',
        '{call: other, text: "Fix {{ task.bugs }}", next: end}',
        '{ask: "Ship with {{ task.bugs }} bugs?", next: end}',
        '{final: success, output: {bugs: "{{ task.bugs }}"}}',
    ],
)
async def test_a_placeholder_that_reads_a_key_of_a_text_stops_the_run(state):
    playbook = book(f"""
        work: {{role: coder, prompt: Work., next: use, on_error: end}}
        use: {state}
        end: {{final: success}}
    """)
    result = await run(playbook, team())
    assert (result.outcome, result.error.name) == ("failed", "PlaceholderError")


async def test_a_childs_words_are_no_boolean_either():
    playbook = book("""
        audit: {call: child, into: report, next: [{when: report.safe, to: end}, {to: bad}]}
        end: {final: success}
        bad: {final: failure}
    """)
    child = playcall.Settled(child_result(output={"safe": "It leaks"}))
    result = await run(playbook, team(playbooks={"child": [child]}))
    assert result.error.name == "ConditionError"
