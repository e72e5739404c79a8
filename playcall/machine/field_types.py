"""Fields whose type is a JSON Schema. The library is slow to import, so import this late."""

import contextlib
import functools
import json
import re
from collections.abc import Iterable, Iterator, Mapping

from jsonschema import Draft202012Validator, FormatChecker, ValidationError
from jsonschema.exceptions import best_match
from referencing import Registry
from referencing.jsonschema import DRAFT202012

from playcall.files import Fault, KeyPath, did_you_mean
from playcall.files.document import follow
from playcall.files.faults import describe
from playcall.machine.text_values import read_literal
from playcall.ports.wire import Json, JsonObject, to_json

# Those that need no further package, so that a verdict is read alike on every machine.
_FORMATS = FormatChecker(["date", "email", "ipv4", "ipv6", "regex", "uuid"])

KEYWORDS = (
    *(word for word in Draft202012Validator.VALIDATORS if word != "$dynamicRef"),
    *("$comment", "$defs", "default", "deprecated", "description", "examples", "title"),
    *("else", "maxContains", "minContains", "then"),
)
TYPES = ("array", "boolean", "integer", "null", "number", "object", "string")

_SAYS_WHAT_IT_IS = {"type", "enum", "const", "anyOf", "oneOf", "allOf", "$ref"}
_DEFINITION = re.compile(r"#/\$defs/([\w.-]+)")
_MESSAGE_LENGTH = 300


def typed_value(value: Json, schema: Mapping[str, Json], name: str) -> Json:
    """Return ``value`` as the schema wants it, which may mean ``8`` for ``"8"``, at any depth.

    Raises:
        ValueError: It does not fit. The message says how, starting from ``name``.
    """
    validator = _validator(json.dumps(schema))
    try:
        if errors := list(validator.iter_errors(value)):
            holder = [to_json(value)]
            for path, literal in _quoted_literals(errors):
                place = (0, *path)
                if isinstance(follow(holder, place), str):
                    follow(holder, place[:-1])[place[-1]] = literal
            value = holder[0]
            errors = list(validator.iter_errors(value))
    except RecursionError:
        raise ValueError(f"{name} is nested too deeply for its schema") from None
    if errors:
        error = best_match(errors)
        raise ValueError(str(Fault((name, *error.absolute_path), _message(error))))
    return int(value) if schema.get("type") == "integer" else value


def embedded(schema: Mapping[str, Json], prefix: str) -> tuple[JsonObject, JsonObject]:
    """Return a copy to put inside another schema, and the ``$defs`` that its root then needs."""
    copy: JsonObject = to_json(schema)
    for _, part in _parts(copy):
        if "$ref" in part:
            part["$ref"] = part["$ref"].replace("#/$defs/", f"#/$defs/{prefix}", 1)
    definitions = {prefix + name: part for name, part in copy.pop("$defs", {}).items()}
    return copy, definitions


def schema_faults(schema: Mapping[str, Json]) -> Iterator[Fault]:
    """Yield what is wrong with a field's schema. A slip must not leave a value unchecked."""
    if errors := list(_meta_validator().iter_errors(schema)):
        yield from dict.fromkeys(_meta_fault(best_match([error])) for error in errors)
        return
    faults = [it.under(*path) for path, part in _parts(schema) for it in _key_faults(part, schema)]
    if not faults and _SAYS_WHAT_IT_IS.isdisjoint(schema):
        faults.append(Fault((), "has no `type`", "a text field needs only its description"))
    if not faults and _is_circular(schema):
        faults.append(Fault(("$defs",), "a definition is made of nothing but itself"))
    yield from faults


@functools.lru_cache(maxsize=1024)
def _validator(schema: str) -> Draft202012Validator:
    # The default registry would fetch a remote `$ref`.
    return Draft202012Validator(json.loads(schema), registry=Registry(), format_checker=_FORMATS)


@functools.cache
def _meta_validator() -> Draft202012Validator:
    checker = FormatChecker(["regex"])
    return Draft202012Validator(Draft202012Validator.META_SCHEMA, format_checker=checker)


def _quoted_literals(errors: Iterable[ValidationError]) -> Iterator[tuple[KeyPath, Json]]:
    for error in errors:
        yield from _quoted_literals(error.context or ())
        if isinstance(error.instance, str) and error.validator in ("type", "enum", "const"):
            with contextlib.suppress(ValueError):
                literal = read_literal(error.instance)
                rule = json.dumps({error.validator: error.validator_value})
                if _validator(rule).is_valid(literal):
                    yield tuple(error.absolute_path), literal


def _message(error: ValidationError) -> str:
    """The library's message, but short: it quotes the whole value."""
    message: str = error.message.replace(repr(error.instance), describe(error.instance), 1)
    return message[:_MESSAGE_LENGTH]


def _meta_fault(error: ValidationError) -> Fault:
    path = tuple(error.absolute_path)
    if "type" in path[-2:] and not isinstance(error.instance, dict | list):
        if error.instance is None:
            return Fault(path, "is empty", "write 'null' in quotes")
        return Fault(
            path, f"{error.instance!r} is not a type", did_you_mean(str(error.instance), TYPES)
        )
    return Fault(path, _message(error))


def _key_faults(part: Mapping[str, Json], root: Mapping[str, Json]) -> Iterator[Fault]:
    for key in part:
        if key not in KEYWORDS:
            yield Fault((key,), "unknown key", did_you_mean(key, KEYWORDS))
    if "$ref" in part:
        local = _DEFINITION.fullmatch(part["$ref"])
        if not local or local[1] not in root.get("$defs", ()):
            hint = "write '#/$defs/NAME'; nothing is fetched"
            yield Fault(("$ref",), "must name one of this field's own `$defs`", hint)


def _is_circular(schema: Mapping[str, Json]) -> bool:
    """Whether following ``$ref`` never gets to a part of the value, and so never ends."""
    try:
        for name in schema.get("$defs", ()):
            alone = {"$defs": schema["$defs"], "$ref": f"#/$defs/{name}"}
            list(Draft202012Validator(alone, registry=Registry()).iter_errors(None))
    except RecursionError:
        return True
    return False


def _parts(schema: Json, path: KeyPath = ()) -> Iterator[tuple[KeyPath, JsonObject]]:
    """Yield a schema and each one inside it, with its path."""
    if not isinstance(schema, dict):
        return
    yield path, schema
    inner = set(map(id, DRAFT202012.subresources_of(schema)))
    for key, value in schema.items():
        if id(value) in inner:
            yield from _parts(value, (*path, key))
        elif isinstance(value, dict | list):
            for index, item in value.items() if isinstance(value, dict) else enumerate(value):
                if id(item) in inner:
                    yield from _parts(item, (*path, key, index))
