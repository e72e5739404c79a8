"""Playbooks from files, and back to plain data."""

import json
import os
from pathlib import Path

import attrs

from playcall.files import Converter, Document, Fault, ValidationError, parse_yaml, read_yaml
from playcall.files.faults import describe
from playcall.machine.checks import find_faults
from playcall.machine.checks.declarations import unsupported_schema
from playcall.machine.draft import SCHEMA
from playcall.machine.graph import edges
from playcall.machine.playbook import Playbook
from playcall.machine.prompts import in_prompt_file, read_prompts
from playcall.machine.salvage import Salvage
from playcall.ports.wire import Json, JsonObject, detach


def load(path: str | os.PathLike[str]) -> Playbook:
    """Read a playbook file.

    Raises:
        ValidationError: The file has faults. The error lists them all, each with its line.
    """
    return _build(read_yaml(path), Path(path))


def loads(text: str, name: str = "<playbook>") -> Playbook:
    """Like `load`, for text that is at hand. Faults give ``name`` as their file."""
    return _build(parse_yaml(text, name))


def from_data(data: Json) -> Playbook:
    """Like `load`, for plain data such as `to_data` gives. It is much quicker than YAML."""
    return _build(Document(data))


def to_data(playbook: Playbook) -> JsonObject:
    """Return the playbook as the plain data of its file. The order of keys matters in it.

    Raises:
        ValidationError: A condition is a Python function.
    """
    message = "is a Python function, which cannot be stored"
    paths = [(*edge.path[:-1], "when") for edge in edges(playbook) if callable(edge.when)]
    if paths:
        raise ValidationError(Fault(path, message, "write it as an expression") for path in paths)
    data: JsonObject = Converter().unstructure(playbook)
    return data


def dumps(playbook: Playbook) -> str:
    """Return `to_data` as text for `loads`. It is JSON, and so YAML too."""
    return json.dumps(to_data(playbook), indent=2) + "\n"


def _build(document: Document, file: Path | None = None) -> Playbook:
    if not isinstance(document.data, dict):
        message = f"a playbook is a map of keys, but this is {describe(document.data)}"
        raise document.error([Fault((), message, "it needs schema, id, start and states")])
    if type(version := document.get("schema")) is int and version != SCHEMA:
        # The rest follows rules that are not ours, so there is nothing useful to say of it.
        raise document.error([unsupported_schema(version)])
    data = detach(document.data, "the playbook")
    unread = list(read_prompts(data, file))
    salvage = Salvage(data)
    if unread or salvage.faults:
        for fault in find_faults(salvage.draft, frozenset(salvage.doubtful)):
            salvage.report(fault)
        faults = [*unread, *salvage.faults]
    else:
        try:
            return Playbook(**attrs.asdict(salvage.draft, recurse=False))
        except ValidationError as error:
            faults = list(error.faults)
    raise document.error(in_prompt_file(fault, document) for fault in faults)
