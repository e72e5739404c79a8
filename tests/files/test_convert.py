from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import attrs
import jsonschema
import msgspec
import pytest

from playcall.files import (
    REST,
    Converter,
    Fault,
    ValidationError,
    did_you_mean,
    json_schema,
    merge,
    near_match,
    parse_yaml,
)


@attrs.frozen
class Agent:
    adapter: Literal["claude", "codex"]
    idle_timeout: float = attrs.field(default=30, validator=attrs.validators.gt(0))
    """Seconds of ``silence``."""
    command: Sequence[str] = ()
    model: str | Literal[False] | None = None


@attrs.frozen
class Entry:
    from_: Path
    options: Mapping[str, Any] = attrs.field(factory=dict, metadata=REST)


@attrs.frozen
class Config:
    players: Mapping[str, str | Agent] = attrs.Factory(dict)
    playbooks: Mapping[str, Entry] = attrs.Factory(dict)
    workers: int = 1

    def __attrs_post_init__(self):
        if "captain" in self.players:
            raise ValidationError([Fault(("players", "captain"), "is reserved")])


class Step(msgspec.Struct):
    state_id: str
    span: tuple[int, int] = (0, 0)
    child: "Step | None" = None


GOOD = """\
players:
  coder: claude
  reviewer: {adapter: codex, idleTimeout: 5, command: [a, b], model: false}
playbooks:
  fix: {from: fix.yaml, rounds: 3}
"""


def faults(*texts):
    layers = [parse_yaml(text, f"{number}.yaml") for number, text in enumerate(texts, 1)]
    with pytest.raises(ValidationError) as caught:
        merge(*layers).structure(Config, keys="camel")
    return str(caught.value).splitlines()


def test_a_file_becomes_records_and_back():
    document = parse_yaml(GOOD)
    config = document.structure(Config, keys="camel")
    assert config == Config(
        {"coder": "claude", "reviewer": Agent("codex", 5, ("a", "b"), False)},
        {"fix": Entry(Path("fix.yaml"), {"rounds": 3})},
    )
    assert Converter("camel").unstructure(config) == document.data


def test_every_fault_is_reported_with_the_layer_that_brought_it():
    base = "players:\n  a:\n    adapter: claud\n    idle_timeout: 5\n  b: 7\n"
    over = "players:\n  a: {command: ls}\n  c: {}\nworkers: true\n"
    assert faults(base, over) == [
        "1.yaml:3: players.a.adapter: must be 'claude' or 'codex', not the text 'claud'"
        " (did you mean 'claude'?)",
        "1.yaml:4: players.a.idle_timeout: unknown key (did you mean 'idleTimeout'?)",
        "1.yaml:5: players.b: must be text or a map, not the number 7 (put it in quotes)",
        "2.yaml:2: players.a.command: must be a list, not the text 'ls' (put it in [brackets])",
        "2.yaml:3: players.c.adapter: is missing",
        "2.yaml:4: workers: must be a whole number, not true",
    ]


def test_a_misspelt_key_is_not_also_missing():
    assert faults("players: {a: {adaptor: codex}}") == [
        "1.yaml:1: players.a.adaptor: unknown key (did you mean 'adapter'?)"
    ]


def test_a_record_can_check_itself():
    assert faults("\nplayers: {captain: x}") == ["1.yaml:2: players.captain: is reserved"]
    assert faults("players: {a: {adapter: codex, idleTimeout: 0}}") == [
        "1.yaml:1: players.a: 'idle_timeout' must be > 0: 0"
    ]


@pytest.mark.parametrize(
    ("value", "kind"),
    [
        ("1", int),
        (1.0, int),
        (True, float),
        (1, bool),
        (1, str),
        (None, str),
        (1, Path),
        (0, Literal[False]),
        (True, Literal[1]),
        ("ab", list[str]),
        ({"a": 1}, list[str]),
        ([["a", 1]], dict[str, int]),
        ({1: 1}, dict[str, int]),
        ([1], tuple[int, int]),
        (["a"], Step),
        ("1", int | None),
        (float("nan"), float),
        ({"a": {1}}, Any),
        ("\ud800", str),
    ],
    ids=ascii,
)
def test_nothing_is_coerced(value, kind):
    with pytest.raises(ValidationError):
        Converter().structure(value, kind)


def test_structs_are_objects():
    converter = Converter("camel")
    data = {"stateId": "a", "child": {"stateId": "b", "span": [1, 2]}}
    step = converter.structure(data, Step)
    assert step == Step("a", child=Step("b", (1, 2)))
    assert converter.unstructure(step) == data
    with pytest.raises(ValidationError, match=r"^child\.span\[1\]: must be a whole number"):
        converter.structure({"stateId": "a", "child": {"stateId": "b", "span": [1, "2"]}}, Step)


def test_the_record_of_a_union_is_chosen_by_its_tag_and_keys():
    @attrs.frozen
    class Clone:
        kind: Literal["clone"]
        url: str = ""

    @attrs.frozen
    class Folder:
        kind: Literal["folder"]

    converter = Converter()
    assert converter.structure({"kind": "folder"}, Clone | Folder) == Folder("folder")
    assert converter.structure({"state_id": "a"}, Clone | Step) == Step("a")
    with pytest.raises(ValidationError, match=r"^url: unknown key"):
        converter.structure({"kind": "folder", "url": "x"}, Clone | Folder)


def test_a_key_left_blank_in_a_file_takes_its_default():
    assert parse_yaml("players:\n#  a: claude\nworkers:").structure(Config) == Config()
    with pytest.raises(ValidationError, match="players: must be a map, not empty"):
        Converter().structure({"players": None}, Config)


def test_unknown_keys_can_be_warnings():
    warnings = []
    document = parse_yaml("workers: 2\ntheme: dark", "f.yaml")
    assert document.structure(Config, on_unknown=warnings.append) == Config(workers=2)
    assert [(fault.path, fault.line) for fault in warnings] == [(("theme",), 2)]


def test_hints_name_a_near_match_or_the_choices():
    assert near_match("ON-ERROR", ["on_limit", "on_error"]) == "on_error"
    assert near_match("banana", ["on_error"]) is None
    assert did_you_mean("banana", ["a", "b"]) == "choose from a, b"
    assert did_you_mean("banana", []) is None


@pytest.mark.parametrize(
    ("text", "valid"),
    [
        (GOOD, True),
        ("worker: 1", False),
        ("players: {a: {}}", False),
        ("players: {a: {adapter: other}}", False),
        ("players: {a: {adapter: codex, command: [1]}}", False),
        ("playbooks: {a: {rounds: 1}}", False),
    ],
)
def test_the_schema_judges_files_as_the_reader_does(text, valid):
    schema = json_schema(Config, keys="camel")
    jsonschema.Draft202012Validator.check_schema(schema)
    assert jsonschema.Draft202012Validator(schema).is_valid(parse_yaml(text).data) == valid
    assert valid or faults(text)


def test_the_schema_carries_descriptions_and_defaults():
    assert json_schema(Agent)["properties"]["idle_timeout"] == {
        "type": "number",
        "description": "Seconds of `silence`.",
        "default": 30,
    }
