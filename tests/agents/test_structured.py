"""A reply's JSON Schema, on its way to the model."""

import json

import jsonschema
import pytest

from playcall.actors.judging.reply_schema import TEXT, choice_schema
from playcall.agents.contract import Turn
from playcall.agents.registry import make_agent
from playcall.agents.spec import AgentSpec
from playcall.agents.strict_schema import strict_form
from playcall.host import open_run
from tests.host.support import Actor, Team, write
from tests.support.fake_model import HttpError, Text, ToolCall

SCHEMA = choice_schema("guard", [("approved", {}), ("changes", {"findings": TEXT})])
VERDICT = {"guard": "changes", "findings": "No tests, é."}


def with_field(schema):
    return choice_schema("guard", [("done", {"value": schema})])


def refusal(message, status=400):
    return HttpError(status, body={"error": {"type": "invalid_request_error", "message": message}})


@pytest.fixture
def spec(fake, real):
    local = AgentSpec("openai", "m", base_url=f"{fake.url}/v1")
    return lambda adapter: local if adapter == "openai" else real(adapter)


def schema_sent(request):
    body = request.body
    tools = [it["input_schema"] for it in body.get("tools", ()) if it["name"] == "StructuredOutput"]
    chat = body.get("response_format", {}).get("json_schema", {})
    responses = (body.get("text") or {}).get("format", {})
    return tools[0] if tools else (chat or responses).get("schema")


@pytest.mark.parametrize("adapter", ["claude", "codex", "openai"])
async def test_a_judge_is_held_to_the_schema(adapter, bench, fake, spec):
    answer = Text(json.dumps(VERDICT))
    fake.script.append(ToolCall("StructuredOutput", VERDICT) if adapter == "claude" else answer)
    reply = await bench.run(spec(adapter), tools=False, reply_schema=SCHEMA)
    assert json.loads(reply.text) == VERDICT
    [request] = fake.model_requests
    jsonschema.validate(VERDICT, schema_sent(request))
    assert not jsonschema.Draft202012Validator(schema_sent(request)).is_valid({"guard": "maybe"})
    assert request.body.get("max_tokens") == (None if adapter == "codex" else 16_000)
    assert {item.kind for item in bench.items} == {"message"}


@pytest.mark.parametrize("adapter", ["claude", "codex", "openai"])
async def test_a_server_that_refuses_the_schema_is_asked_without_it(adapter, bench, fake, spec):
    fake.intercept = lambda request: refusal("Not supported.") if schema_sent(request) else None
    fake.default = Text(json.dumps(VERDICT))
    agent = make_agent(spec(adapter))
    turn = Turn(prompt="Judge.", cwd=bench.cwd, tools=False, reply_schema=SCHEMA)
    assert json.loads((await agent.run(turn)).text) == VERDICT
    fake.requests.clear()
    assert (await agent.run(turn)).status == "ok"
    assert len(fake.model_requests) == 1, "the refusal is remembered"


async def test_codex_is_stopped_when_a_verdict_runs_on(bench, fake, spec):
    fake.default = Text("And so on. " * 7000)
    reply = await bench.run(spec("codex"), tools=False, reply_schema=SCHEMA)
    assert "ran past the bound" in reply.error


async def test_a_run_gives_the_schema_to_its_judge_alone(tmp_path):
    team = Team(coder=Actor("Done."), captain=Actor({"guard": "done", "question": None}))
    states = "{work: {role: coder, prompt: Go., next: end}, end: {final: success}}"
    path = write(tmp_path, job=f"roles: [coder]\nstart: work\nstates: {states}")
    async with open_run(team.plan(path, tmp_path), team.settings()) as run:
        assert (await run.start("Go.")).status == "succeeded"
    [worked], [judged] = team["coder"].turns, team["captain"].turns
    assert worked.reply_schema is None
    assert judged.reply_schema["properties"]["guard"]["enum"] == ["done", "needsBossReply"]


@pytest.mark.parametrize("prose", [0, 1])
async def test_claude_is_not_asked_again_for_an_object_given_as_text(prose, bench, fake, spec):
    fake.script += [*[Text("It needs tests.")] * prose, Text(json.dumps(VERDICT))]
    reply = await bench.run(spec("claude"), tools=False, reply_schema=SCHEMA)
    assert (json.loads(reply.text), len(fake.model_requests)) == (VERDICT, 1 + prose)


async def test_claude_is_asked_without_a_schema_that_it_cannot_meet(bench, fake, spec):
    fake.script += [*[ToolCall("StructuredOutput", {"guard": "maybe"})] * 5, Text("No idea.")]
    reply = await bench.run(spec("claude"), tools=False, reply_schema=SCHEMA)
    assert (reply.text, reply.usage.input) == ("No idea.", 600)


async def test_a_server_that_fails_on_the_grammar_is_asked_without_it(bench, fake, spec):
    fake.script += [refusal("Failed to parse grammar", 500), Text("{}")]
    assert (await bench.run(spec("openai"), reply_schema=SCHEMA)).text == "{}"
    assert schema_sent(fake.requests[1]) is None


async def test_a_server_that_refuses_the_token_limit_keeps_the_schema(bench, fake, spec):
    fake.script += [refusal("Unsupported parameter: 'max_tokens'."), Text("{}")]
    assert (await bench.run(spec("openai"), reply_schema=SCHEMA)).text == "{}"
    assert "max_tokens" not in fake.requests[1].body
    assert schema_sent(fake.requests[1])


async def test_a_schema_that_strict_mode_cannot_hold_is_not_sent_as_strict(bench, fake, spec):
    schema = with_field({"type": "object"})
    await bench.run(spec("openai"), reply_schema=schema)
    await bench.run(spec("codex"), tools=False, reply_schema=schema)
    chat, responses = fake.model_requests
    assert chat.body["response_format"]["json_schema"]["strict"] is False
    assert (schema_sent(chat), schema_sent(responses)) == (schema, None)


def test_strict_mode_gets_only_the_keywords_that_it_takes():
    row = {"type": "object", "properties": {"format": TEXT}, "required": ["format"]}
    rows = {"type": "array", "items": row | {"title": "Row"}, "uniqueItems": True, "maxItems": 3}
    closed = row | {"additionalProperties": False}
    expected = with_field({"type": "array", "items": closed, "maxItems": 3})
    assert strict_form(with_field(rows)) == expected


@pytest.mark.parametrize(
    "field",
    [
        {},
        {"type": "array"},
        {"type": "object"},
        {"type": "object", "properties": {"optional": TEXT}},
        {"type": "object", "properties": {"a": True}, "required": ["a"]},
        {"oneOf": [TEXT, {"type": "integer"}]},
    ],
)
def test_strict_mode_is_not_used_where_it_would_rule_out_a_valid_reply(field):
    assert strict_form(with_field(field)) is None
