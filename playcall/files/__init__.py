"""The one place that reads what users write: playbooks, config, labs, personas and cases.

Reading::

    text = read_text(path)                   # any Unicode file, with "\\n" line ends
    lines = read_lines(path)                 # the same, streamed, for files of any size
    document = read_yaml(path)               # or parse_yaml(text, name); JSON is YAML too
    document = merge(document, overlay)      # maps merge, anything else replaces
    config = document.structure(Config, keys="camel")

Whatever is wrong raises one `ValidationError`, which holds and prints every `Fault`. A check of
your own makes faults from key paths, and the document adds the file and line::

    faults = [Fault(("players", name), "is not installed", did_you_mean(name, known))]
    document.refuse(faults)                  # raises, unless there are none

`Converter` turns plain data into attrs classes and back, with no coercion. Its docstring
lists the types that it knows. `json_schema` describes the same classes to an editor.
"""

from playcall.files.convert import Converter
from playcall.files.document import Document, merge
from playcall.files.faults import Fault, KeyPath, ValidationError, did_you_mean, near_match
from playcall.files.fields import REQUIRED, REST, KeyStyle
from playcall.files.schema import json_schema
from playcall.files.text import MAX_BYTES, read_lines, read_text
from playcall.files.yaml import parse_yaml, read_yaml

__all__ = [
    "MAX_BYTES",
    "REQUIRED",
    "REST",
    "Converter",
    "Document",
    "Fault",
    "KeyPath",
    "KeyStyle",
    "ValidationError",
    "did_you_mean",
    "json_schema",
    "merge",
    "near_match",
    "parse_yaml",
    "read_lines",
    "read_text",
    "read_yaml",
]
