"""JSON Schemas of the files that users write, made from the classes that they are read into."""

from playcall.files import json_schema
from playcall.ports.wire import JsonObject


def schema_of(kind: str) -> JsonObject:
    build = {"playbook": _playbook, "config": _config, "lab": _lab}[kind]
    schema = build()
    for record in (schema, *schema["$defs"].values()):
        _allow_blanks(record)
    return schema | {"title": f"playcall {kind}"}


def _allow_blanks(record: JsonObject) -> None:
    """A section with nothing under it, or only comments, counts as absent."""
    for key, member in record["properties"].items():
        if key not in record["required"] and member.get("type") in ("object", "array"):
            member["type"] = [member["type"], "null"]
        elif key not in record["required"] and "$ref" in member:
            member["anyOf"] = [{"$ref": member.pop("$ref")}, {"type": "null"}]


def _playbook() -> JsonObject:
    from playcall.machine.draft import SCHEMA
    from playcall.machine.field_types import KEYWORDS, TYPES
    from playcall.machine.playbook import Playbook

    schema = json_schema(Playbook)
    schema["properties"]["schema"]["const"] = SCHEMA
    parts = schema["$defs"]
    for part in parts.values():
        if "prompt" in part["required"]:
            part["required"].remove("prompt")
            part["oneOf"] = [{"required": ["prompt"]}, {"required": ["prompt_file"]}]
    fields = parts["Outcome"]["properties"]["fields"]
    keywords = {word: {} for word in KEYWORDS} | {
        "type": {
            "anyOf": [{"enum": list(TYPES)}, {"type": "array", "items": {"enum": list(TYPES)}}]
        },
        "description": {"type": "string"},
    }
    typed = {"type": "object", "properties": keywords, "additionalProperties": False}
    fields["additionalProperties"] = {"anyOf": [{"type": "string"}, typed]}
    return schema


def _config() -> JsonObject:
    """A config file may abbreviate what the class holds in full."""
    from playcall.host.planning.config import IGNORED, Config, Notifications

    schema = json_schema(Config, keys="camel")
    keys, parts = schema["properties"], schema["$defs"]
    short = {"type": "string", "description": "adapter[:model][@effort]"}
    agent = {"anyOf": [{"$ref": "#/$defs/AgentSpec"}, short, {"type": "null"}]}
    keys["captain"] = keys["players"]["additionalProperties"] = agent
    parts["PlaybookBlock"]["type"] = ["object", "null"]
    parts["Notifications"]["properties"] = json_schema(Notifications)["properties"]
    keys |= {key: {"description": "Has no effect."} for key in IGNORED}
    return _with_adapters(schema)


def _lab() -> JsonObject:
    from playcall.harness.lab.definition import LabFile

    return _with_adapters(json_schema(LabFile, keys="camel"))


def _with_adapters(schema: JsonObject) -> JsonObject:
    from playcall.agents.spec import ADAPTERS

    schema["$defs"]["AgentSpec"]["properties"]["adapter"] = {"enum": list(ADAPTERS)}
    return schema
