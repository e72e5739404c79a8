import copy

import pytest

from playcall.machine.conditions import holds
from playcall.ports.errors import WorkflowError

SCOPE = {
    "score": 8,
    "log": " 2 FAILED\n",
    "report": {"items": [], "keys": 2},
    "plain": {"a": 1},
    "findings": [{"level": "low"}, {"level": "high"}],
    "options": {"rounds": 3},
    "visits": {"run-tests": 2},
    "trick": "{{ 1 / 0 }}",
}


@pytest.mark.parametrize(
    "expression",
    [
        "score > 7 and not score is odd",
        "visits['run-tests'] < options.rounds",
        "'failed' in log | lower and log.strip().startswith('2')",
        "report.items == [] and report.keys == 2",
        "not plain.items and plain.items() | length == 1 and plain.get('a') == 1",
        "findings.1.level == 'high' and findings[-1]['level'] == 'high'",
        "findings | selectattr('level', 'eq', 'high') | length == 1",
        "not findings | selectattr('level', 'eq', 'fatal')",
        "score * 2 ** 2 % 5 == 2",
        "not unset and not unset.deep[0] and not unset.strip() and not unset.get('a')",
        "unset == '' and unset == none and unset == null and unset != 'x'",
        "unset | length == 0 and unset | int == 0 and 'x' not in unset",
        "unset is undefined and unset | default(3) == 3",
        "trick | length == 11",
        "not score.__class__",
    ],
)
def test_an_expression_reads_json_as_an_author_expects(expression):
    assert holds(expression, SCOPE) is True
    assert holds(f"not ({expression})", SCOPE) is False


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("log > 3", "not supported between"),
        ("unset > 3", "'unset' is not set"),
        ("score / 0", "division by zero"),
        ("9 ** (9 ** 9)", "too large"),
        ("(9 ** 300) ** 300", "too large"),
        ("log * 99999999999", "takes two numbers"),
        ("findings.append(1)", "a list has no method append"),
        ("options.update(rounds=9)", "a map has no method update"),
        ("findings | random", "random"),
        ("(" * 500 + "1" + ")" * 500, "nested too deeply"),
        ("1 + " * 500 + "1", "over 2,000 characters"),
    ],
    ids=lambda text: text[:20],
)
def test_an_expression_that_fails_is_a_workflow_error_that_names_it(expression, cause):
    scope = copy.deepcopy(SCOPE)
    with pytest.raises(WorkflowError, match=cause) as caught:
        holds(expression, scope)
    assert expression in str(caught.value)
    assert scope == SCOPE


def test_a_function_cannot_change_the_session():
    def meddle(scope):
        return scope["findings"].pop() and scope["score"]

    scope = copy.deepcopy(SCOPE)
    assert holds(meddle, scope) is True
    assert scope == SCOPE
