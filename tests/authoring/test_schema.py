"""The schemas accept the files that playcall accepts, and refuse slips."""

import json

import jsonschema
import pytest

from playcall.cli.commands.schemas import schema_of
from playcall.files import ValidationError, parse_yaml, read_yaml
from playcall.host import parse_config
from tests.support.docs import ROOT, blocks


def kind_of(data):
    if "states" in data:
        return "playbook"
    if "actors" in data and "subject" in data:
        return "lab"
    return "config" if data.keys() & {"players", "captain", "notifications", "rates"} else None


def errors(kind, data):
    schema = schema_of(kind)
    jsonschema.Draft202012Validator.check_schema(schema)
    return [it.message for it in jsonschema.Draft202012Validator(schema).iter_errors(data)]


def test_every_file_that_ships_and_every_example_in_the_manual_is_valid():
    files = [*ROOT.glob("examples/**/*.yaml"), *ROOT.glob("playcall/**/*.yaml")]
    found = [read_yaml(path).data for path in files]
    for page in ("playbooks", "config", "cli"):
        found += [parse_yaml(text).data for text in blocks(f"docs/{page}.md", "yaml")]
    known = [(kind_of(data), data) for data in found if kind_of(data)]
    assert {kind for kind, _ in known} == {"playbook", "config", "lab"}
    assert [error for kind, data in known for error in errors(kind, data)] == []


@pytest.mark.parametrize(
    ("text", "sound"),
    [
        ("{captain: claude, players: {a: 'codex@high', b: null}, theme: x}", True),
        ("{playbooks: {code: null, review: {rounds: 2, roles: {coder: a}}}}", True),
        ("{notifications: {turn_finished: bell}, players: null}", True),
        ("{notifications: {turnFinished: bell}}", False),
        ("{players: {a: {adapter: cluade}}}", False),
        ("{players: {a: {adapter: claude, idle_timeout: 3}}}", False),
        ("{player: {}}", False),
    ],
)
def test_the_config_schema_agrees_with_the_reader(text, sound):
    data = parse_yaml(text).data
    assert (errors("config", data) == []) == sound
    if sound:
        parse_config(data)
    else:
        with pytest.raises(ValidationError):
            parse_config(data)


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("fix.yaml", "max_visits", "max_visit"),
        ("fix.yaml", "schema: 1", "schema: 2"),
        ("fix.yaml", "final: success", "final: good"),
        ("fix.yaml", "role: coder", "role: coder\n    run: make"),
        ("fix.yaml", "start:", "#"),
        ("fix.yaml", "findings: What must change", "findings: {type: text}"),
        ("lab/lab.yaml", "source: workspace", "source: folder"),
        ("lab/lab.yaml", "scenario:", "scenarios:"),
    ],
)
def test_a_slip_is_refused(file, old, new):
    text = (ROOT / "examples" / file).read_text()
    assert errors(kind_of(parse_yaml(text).data), parse_yaml(text.replace(old, new)).data)


def test_the_command_prints_the_schema(cli):
    assert json.loads(cli("schema", "lab").out) == schema_of("lab")
