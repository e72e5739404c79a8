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
    "texts": {"safe": "False", "count": "10"},
    "cut": "[cut: the first 9,000 bytes are missing]\n1 Failed",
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
        "unset | length == 0 and unset | int(0) == 0 and 'x' not in unset",
        "unset is undefined and unset | default(3) == 3",
        "cut and cut != '' and '1 failed' in cut | lower and cut.endswith('Failed')",
        "trick | length == 11",
        "not plain.__class__ and report.keys() | length == 2",
        "not 'False' and not ' no.' and not '0' and '...' and not ' ' and log",
        "not findings.0.get('x')",
        "not texts.safe and not texts.safe | lower and not [texts] | selectattr('safe')",
        "texts.safe == false and texts.safe is false and not texts.safe != false",
        "texts.count == 10 and texts.count > 9 and texts.count > '9' and 9 < texts.count",
        "texts.count in [10] and texts.count | int == 10 and '0x10' | int(base=16) == 16",
        "score == '8' and score != 'none' and false == 'false' and false != ''",
        "(unset or 'x') == 'x' and 'a' < 'b' and '01' != '1' and 'a' + '1' == 'a1'",
        "log | int(-1) == -1 and log[1:2] == '2' and '7.9' | int == 7",
    ],
)
def test_an_expression_reads_json_as_an_author_expects(expression):
    assert holds(expression, SCOPE) is True
    assert holds(f"not ({expression})", SCOPE) is False


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("log > 3", "is not a number"),
        ("'3 critical bugs' | int == 0", "the text '3 critical bugs' is not a number"),
        ("'' | int == 0", "is not a number"),
        ("'nan' | float != 0", "is not a number"),
        ("findings | int == 0", "a list is not a number"),
        ("[log] | map('int') | sum == 0", "is not a number"),
        ("plain.bugs | int == 0", "'bugs' is not set"),
        ("log != 0", "is not a number"),
        ("log != false", "neither true nor false"),
        ("log is not false", "neither true nor false"),
        ("texts.count + texts.count > 100", "would join two numbers"),
        ("not log.bugs", "has no key 'bugs'"),
        ("not log.0", "has no key 0"),
        ("not log | selectattr('level')", "has no key 'level'"),
        ("not findings.level", "a list has no key 'level'"),
        ("not score.__class__", "the number 8 has no key"),
        ("'error' not in cut", "was cut"),
        ("'ERROR' in cut | upper", "was cut"),
        ("'error' not in cut.lower()", "was cut"),
        ("cut.count('Failed') < 2", "was cut"),
        ("cut | length < 50000", "was cut"),
        ("score 3", "unexpected 3"),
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
