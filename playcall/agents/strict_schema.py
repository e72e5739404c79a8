"""A reply's JSON Schema in the forms that vendors enforce. The caller still validates."""

from playcall.agents.loose_json import get
from playcall.ports.wire import Json, JsonObject

MAX_REPLY_TOKENS = 16_000
"""The bound on a structured reply, reasoning included."""

_SHAPING = frozenset(("type", "enum", "const", "anyOf", "$ref"))
# What OpenAI's strict mode documents. It refuses a schema with any other keyword.
_STRICT = _SHAPING | {
    *("properties", "required", "additionalProperties", "items", "$defs", "description"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minItems", "maxItems"),
}


class _NotExpressible(Exception):
    pass


def reply_token_limit(effort: str | None) -> int:
    """A model that was told to think hard gets more room."""
    return MAX_REPLY_TOKENS * (1 if effort in (None, "none", "minimal", "low", "medium") else 4)


def strict_form(schema: JsonObject) -> JsonObject | None:
    """Return the schema without the keywords that strict mode refuses.

    Return None if strict mode would rule out a valid reply, as with an optional or unnamed member.
    """
    try:
        return _strict(schema)
    except _NotExpressible:
        return None


def _strict(schema: Json) -> JsonObject:
    if not isinstance(schema, dict):
        raise _NotExpressible
    kept = {key: value for key, value in schema.items() if key in _STRICT}
    kinds = get(list, kept, "type") or [kept.get("type")]
    if _SHAPING.isdisjoint(kept) or ("array" in kinds and not get(dict, kept, "items")):
        raise _NotExpressible
    if "object" in kinds:
        names = set(kept.get("properties", ()))
        if not names or names != set(kept.get("required", ())):
            raise _NotExpressible
        if get(dict, kept, "additionalProperties") or "patternProperties" in schema:
            raise _NotExpressible
        kept["additionalProperties"] = False
    for key in ("properties", "$defs"):
        if named := get(dict, kept, key):
            kept[key] = {name: _strict(inner) for name, inner in named.items()}
    if choices := get(list, kept, "anyOf"):
        kept["anyOf"] = list(map(_strict, choices))
    if items := get(dict, kept, "items"):
        kept["items"] = _strict(items)
    return kept
