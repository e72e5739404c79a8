import json
import subprocess
import sys

import jsonschema
import pytest

import playcall
from playcall.machine.load import dumps
from playcall.testing import replay
from tests.runtime.kit import book, run, team

BOOLEAN, INTEGER = {"type": "boolean"}, {"type": "integer", "minimum": 1, "maximum": 10}
FINDINGS = {
    "type": "array",
    "items": {"$ref": "#/$defs/finding"},
    "$defs": {
        "finding": {
            "type": "object",
            "properties": {"line": {"anyOf": [{"type": "integer"}, {"type": "null"}]}},
            "required": ["line"],
        }
    },
}


def typed(schema, **top):
    return book(
        f"""
        grade:
          role: coder
          prompt: Grade it
          outcomes:
            graded:
              fields:
                it: {json.dumps(schema)}
              next: end
        end: {{final: success, output: {{it: "{{{{ it }}}}"}}}}
        """,
        **top,
    )


def verdict(value):
    return {"guard": "graded", "it": value}


@pytest.mark.parametrize(
    ("schema", "given", "taken"),
    [
        (BOOLEAN, False, False),
        (BOOLEAN, "false", False),
        (BOOLEAN, " True", True),
        (INTEGER, "8", 8),
        (INTEGER, 8.0, 8),
        ({"type": "number"}, "-0.5", -0.5),
        ({"enum": [1, 2]}, "2", 2),
        ({"type": "string"}, "8", "8"),
        ({"type": ["string", "integer"]}, "8", "8"),
        ({"type": ["integer", "null"]}, None, None),
        (FINDINGS, [{"line": "3"}, {"line": None}], [{"line": 3}, {"line": None}]),
    ],
)
async def test_a_value_is_taken_as_its_type(schema, given, taken):
    output = (await run(typed(schema), team(judge=[verdict(given)]))).output
    assert json.dumps(output) == json.dumps({"it": taken})


@pytest.mark.parametrize(
    ("schema", "given", "reason"),
    [
        (BOOLEAN, "no", "it: the text 'no' is not of type 'boolean'"),
        (BOOLEAN, 0, "not of type 'boolean'"),
        (BOOLEAN, "1", "not of type 'boolean'"),
        (BOOLEAN, None, "not of type 'boolean'"),
        (BOOLEAN, "<true or false>", "unfilled"),
        (INTEGER, "8/10", "not of type 'integer'"),
        (INTEGER, "7.5", "not of type 'integer'"),
        (INTEGER, True, "not of type 'integer'"),
        (INTEGER, "11", "greater than the maximum of 10"),
        ({"type": "number"}, "1e999", "not of type 'number'"),
        ({"type": "string"}, 8, "not of type 'string'"),
        ({"type": "string", "description": "Why"}, "<string: Why>", "unfilled"),
        ({"enum": ["low", "high"]}, "x" * 100_000, "is not one of ['low', 'high']"),
        ({"type": "object", "propertyNames": {"enum": [1]}}, {"1": 0, "1.0": 0}, "not one of"),
        ({"type": "string", "format": "date"}, "tomorrow", "is not a 'date'"),
        (FINDINGS, [{"line": 1}, {}], "it[1]: 'line' is a required property"),
    ],
    ids=lambda it: str(it)[:30],
)
async def test_any_other_value_is_asked_for_again_with_the_reason(schema, given, reason):
    with pytest.raises(playcall.AdjudicationError) as caught:
        await run(typed(schema), ports := team(judge=[verdict(given)]))
    assert reason in str(caught.value)
    assert len(str(caught.value)) < 400
    assert str(caught.value) in ports.texts("judge")[1]


async def test_a_marker_of_the_wrong_type_is_left_to_the_judge_and_the_run_replays():
    playbook = typed(INTEGER, adjudicate="marker")
    ports = team([f"FSM-RESULT: {json.dumps(verdict('good'))}"], judge=[verdict(0), verdict("9")])
    assert (await run(playbook, ports)).output == {"it": 9}
    assert replay(playcall.loads(dumps(playbook)), ports.trace) == 1


@pytest.mark.parametrize(
    ("schema", "shown"),
    [
        (BOOLEAN | {"description": "Is it safe?"}, '"it": <true or false: Is it safe?>}\n'),
        ({"type": "string"}, '"it": "<string>"}\n'),
        (INTEGER, f"<integer>}}\n  graded\n  it must fit this JSON Schema: {json.dumps(INTEGER)}"),
        ("A word", '"it": "<A word>"}\n'),
    ],
)
async def test_the_prompt_shows_the_real_type(schema, shown):
    ports = team(judge=[{"guard": "needsBossReply", "question": "What?"}])
    await run(typed(schema, adjudicate="marker"), ports)
    assert shown in ports.texts("coder")[0]
    assert shown in ports.texts("judge")[0]


async def test_the_judges_schema_holds_the_fields_own():
    async def judge(call):
        schema = playcall.current_call().reply_schema
        check = jsonschema.Draft202012Validator(schema).is_valid
        reply = verdict([{"line": 3}]) | {"question": None}
        assert check(reply)
        assert not check(reply | {"it": [{"line": "x"}]})
        return reply

    assert (await run(typed(FINDINGS), team(judge=[judge]))).success


@pytest.mark.parametrize(
    ("schema", "fault"),
    [
        ({"type": "bool"}, "it.type: 'bool' is not a type (did you mean 'boolean'?)"),
        ({"type": ["string", None]}, "(write 'null' in quotes)"),
        ({"type": "integer", "minimun": 1}, "it.minimun: unknown key (did you mean 'minimum'?)"),
        ({"type": "array", "items": {"typ": "string"}}, "it.items.typ: unknown key"),
        ({"type": "object", "properties": {"a": "string"}}, "it.properties.a: the text 'string'"),
        ({"type": "integer", "minimum": "1"}, "it.minimum: the text '1' is not of type 'number'"),
        ({"type": "string", "pattern": "("}, "it.pattern: the text '(' is not a 'regex'"),
        ({"description": "Why"}, "it: has no `type`"),
        ({"$ref": "http://127.0.0.1:9/it.json"}, "it.$ref: must name one of this field's own"),
        ({"$ref": "#/$defs/gone"}, "it.$ref: must name"),
        ({"$ref": "#/$defs/a", "$defs": {"a": {"$ref": "#/$defs/a"}}}, "nothing but itself"),
        ({"type": "string", "$id": "other"}, "it.$id: unknown key"),
    ],
)
def test_a_schema_is_checked_at_load(schema, fault):
    with pytest.raises(playcall.ValidationError) as caught:
        typed(schema)
    [found] = caught.value.faults
    assert fault in str(found)
    assert found.line == 13


def test_the_library_is_not_imported_for_a_playbook_with_no_schema():
    program = f"""
import sys, trio, playcall
from playcall.testing import ScriptedPorts
async def main():
    ports = ScriptedPorts({{"coder": ["x"]}}, judge=[{verdict("x")!r}])
    async with playcall.open_session(playcall.loads({dumps(typed("A word"))!r}), ports) as session:
        assert (await session.handle_boss_input("it")).success
trio.run(main)
assert "jsonschema" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)
