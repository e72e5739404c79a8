"""YAML 1.2 as plain JSON values, each with its line."""

import os
import re
from typing import Any

from playcall.files.document import Document, Place
from playcall.files.faults import Fault, KeyPath, ValidationError
from playcall.files.text import MAX_BYTES, StrPath, read_text, too_large
from playcall.ports.wire import Json, detach

MAX_NESTING = 64
MAX_REPEATED_VALUES = 100_000
MAX_REPEATED_TEXT = 16_000_000

_COLON = re.compile(r"\s*:")
_TOO_DEEP = f"is nested over {MAX_NESTING} levels deep"
_QUOTE_BRACES = "put quotes around text that starts with {{"
_QUOTE_IN_FLOW = "inside { } or [ ], put quotes around text that holds a comma or a bracket"
_TEXT_TAGS = ("str", "timestamp", "value", "merge")
_JSON_TAGS = (*_TEXT_TAGS, "null", "bool", "int", "float", "seq", "map")


def read_yaml(path: StrPath) -> Document:
    """Read a YAML or JSON file, or raise `ValidationError`. An empty file holds ``None``."""
    return parse_yaml(read_text(path), os.fspath(path))


def parse_yaml(text: str, name: str = "<text>") -> Document:
    """Like `read_yaml`, for text that is at hand. Faults give ``name`` as their file."""
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    if len(text) > MAX_BYTES:
        raise too_large(name, MAX_BYTES)
    yaml = YAML(typ="safe", pure=True)
    yaml.max_depth = MAX_NESTING
    yaml.composer.warn_double_anchors = False
    try:
        # A stray `---` makes an empty document.
        roots = [root for root in yaml.compose_all(text) if root.value != "" or root.style]
    # The scanner lets the last three out, for a bad escape code or an unknown YAML version.
    except (YAMLError, ValueError, OverflowError, AssertionError) as error:
        raise ValidationError([_syntax_fault(error, text, name)]) from None
    if not roots:
        return Document(None, {(): Place(name, None)})
    if len(roots) > 1:
        message, hint = "is the start of a second document", "remove the --- above it"
        raise ValidationError([Fault((), message, hint, name, _line(roots[1]))])
    reader = _Reader(name, text, yaml.constructor)
    document = Document(reader.value(roots[0], (), roots[0]), reader.places)
    document.refuse(reader.faults)
    return document


class _Reader:
    """Walks ruamel's nodes. An alias is its anchor's node met again, and is read as a copy."""

    def __init__(self, name: str, text: str, constructor: Any) -> None:
        self.places: dict[KeyPath, Place] = {}
        self.faults: list[Fault] = []
        self._name = name
        self._text = text
        self._constructor = constructor
        self._seen: set[int] = set()
        self._repeated_values = 0
        self._repeated_text = 0

    def value(self, node: Any, path: KeyPath, label: Any, depth: int = 0) -> Json:
        """Read ``node``, which stands on the line of ``label``: its key, if it has one."""
        self._check_limits(node, depth)
        literal = node.id == "scalar" and node.style == "|" and _line(node) == _line(label)
        self.places[path] = Place(self._name, _line(label), literal)
        # YAML would drop a lone `!` in silence, which turns a shell command into its opposite.
        if _tag(node) not in _JSON_TAGS or self._text.startswith("! ", node.start_mark.index):
            hint = "put quotes around text that starts with !"
            return self._fault(node, path, "has a YAML tag that is not supported", hint)
        if node.id == "mapping":
            return self._mapping(node, path, depth + 1)
        if node.id == "sequence":
            items = enumerate(node.value)
            return [self.value(item, (*path, index), item, depth + 1) for index, item in items]
        return self._scalar(node, path)

    def _mapping(self, node: Any, path: KeyPath, depth: int) -> Json:
        entries: dict[str, Json] = {}
        place = self.places[path]
        for key, item in node.value:
            if _tag(key) == "merge":
                for source in reversed(item.value) if item.id == "sequence" else [item]:
                    if isinstance(merged := self.value(source, path, key, depth), dict):
                        entries |= merged
                    else:
                        self._fault(key, path, "<< takes a map, or a list of maps")
        self.places[path] = place
        lines: dict[str, int] = {}
        for key, item in node.value:
            self._check_limits(key, depth)
            if key.id != "scalar":
                self._fault(key, path, "a key must be text, not a map or list", _QUOTE_BRACES)
            elif node.flow_style and not self._has_value(key, item):
                self._fault(key, path, f"{key.value!r} is a key with no value", _QUOTE_IN_FLOW)
            elif _tag(key) not in _TEXT_TAGS:
                self._fault(key, path, f"the key {key.value} is not text", "put it in quotes")
            elif key.value in lines:
                message = f"is given twice; the first is on line {lines[key.value]}"
                self._fault(key, (*path, key.value), message)
            elif _tag(key) != "merge":
                lines[key.value] = _line(key)
                name = self._scalar(key, path) or ""
                entries[name] = self.value(item, (*path, name), key, depth)
        return entries

    def _has_value(self, key: Any, item: Any) -> bool:
        """False for the ``world`` of ``{greeting: Hello, world}``."""
        colon = _COLON.match(self._text, key.end_mark.index)
        return item.value != "" or colon is not None

    def _scalar(self, node: Any, path: KeyPath) -> Json:
        try:
            if _tag(node) in _TEXT_TAGS:
                # JSON writes an emoji as two escapes, which ruamel leaves as two halves.
                return node.value.encode("utf-16", "surrogatepass").decode("utf-16")
            return detach(
                self._constructor.yaml_constructors[node.tag](self._constructor, node), ""
            )
        except (ValueError, LookupError):
            message = f"{node.value[:40]!r} is not a value that JSON can hold"
            return self._fault(node, path, message, None if node.style else "put it in quotes")

    def _check_limits(self, node: Any, depth: int) -> None:
        if id(node) in self._seen:
            self._repeated_values += 1
            self._repeated_text += len(node.value)
        self._seen.add(id(node))
        if depth > MAX_NESTING:
            message = f"{_TOO_DEEP}, or an alias contains itself"
        elif self._repeated_values > MAX_REPEATED_VALUES:
            message = f"aliases repeat over {MAX_REPEATED_VALUES:,} values"
        elif self._repeated_text > MAX_REPEATED_TEXT:
            message = f"aliases repeat over {MAX_REPEATED_TEXT:,} characters"
        else:
            return
        raise ValidationError([Fault((), message, None, self._name, _line(node))])

    def _fault(self, node: Any, path: KeyPath, message: str, hint: str | None = None) -> Json:
        self.faults.append(Fault(path, message, hint, self._name, _line(node)))


def _tag(node: Any) -> str:
    return str(node.tag).removeprefix("tag:yaml.org,2002:")


def _line(node: Any) -> int:
    return int(node.start_mark.line) + 1


def _syntax_fault(error: Exception, text: str, name: str) -> Fault:
    from ruamel.yaml.composer import MaxDepthExceededError
    from ruamel.yaml.error import MarkedYAMLError
    from ruamel.yaml.reader import ReaderError

    if isinstance(error, ReaderError):
        line = text.count("\n", 0, error.position) + 1
        return Fault((), f"holds the control character U+{error.character:04X}", None, name, line)
    if not isinstance(error, MarkedYAMLError):
        return Fault((), f"is not valid YAML: {error}", None, name)
    line = error.problem_mark.line + 1
    if isinstance(error, MaxDepthExceededError):
        return Fault((), _TOO_DEEP, None, name, line)
    context = error.context
    if error.context_mark is not None and error.context_mark.line + 1 != line:
        context += f" from line {error.context_mark.line + 1}"
    message = "is not valid YAML: " + ", ".join(filter(None, (context, error.problem)))
    lines = re.split(r"\r\n?|\n", text)[:line]
    # The scanner takes a no-break space for a letter, and only stumbles a line later.
    for number, source in enumerate(lines, 1):
        if number >= line - 1 and re.match(r"[ -]*+(?:[\w.-]++:)?\xa0", source):
            return Fault((), "has a no-break space", "type a plain space for it", name, number)
    source = "".join(lines[line - 1 :])
    return Fault((), message, _syntax_hint(error.problem, source), name, line)


def _syntax_hint(problem: str, source: str) -> str | None:
    if source.startswith("```"):
        return "remove the Markdown fence"
    if "'\\t'" in problem or re.match(r" *\t", source):
        return "YAML takes spaces here, not a tab"
    if re.search(r"[:-] +\{\{", source):
        return _QUOTE_BRACES
    if "mapping values are not allowed" in problem:
        return "check the indentation, and put quotes around text that holds ': '"
    if "expected ','" in problem:
        return f"close the bracket or, {_QUOTE_IN_FLOW}"
    if "escape" in problem:
        return "text with backslashes goes in 'single quotes'"
    if "cannot start any token" in problem or "alias" in problem:
        return "put quotes around text that starts with a symbol"
    if "<block end>" in problem:
        return "check the indentation and the quotes"
    return None
