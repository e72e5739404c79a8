"""Find the one JSON object that is a model's answer.

Models wrap their answer in prose or a code fence, leave trailing commas and forget the last brace.
All that is forgiven. They also think aloud, echo the menu, quote other text and get cut off, and
then any one of the objects in the reply may be the opposite of what was meant. So no object is
ever picked from among others, or from inside a broken one: such a reply has no answer.

The text is read once, from left to right, and the first broken object ends the reading.
"""

import json
import re
from collections.abc import Collection
from typing import Literal, NoReturn, TypeAlias

from playcall.actors.judging.reasoning import without_reasoning
from playcall.actors.judging.reply_schema import without_nulls
from playcall.ports.wire import MAX_DEPTH, Json, JsonObject

_SPACE = r"[ \t\r\n]*+"
_STRING = r'"(?:[^"\\\x00-\x1f]++|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+"'
_NUMBER = r"-?(?:0|[1-9][0-9]*+)(?:\.[0-9]++)?(?:[eE][+-]?[0-9]++)?"
_TOKEN = re.compile(
    rf"{_SPACE}(?:(?P<key>{_STRING}{_SPACE}:)|(?P<scalar>{_STRING}|{_NUMBER}|true|false|null)"
    r"|(?P<open>[{\[])|(?P<close>[}\]])|(?P<comma>,))"
)
_BRACE = re.compile(r"""(?P<object>\{(?=\s*+["'“\\]))|(?P<open>\{)|\}""")
# A 1 may have been a 10, and a quote after a space or a bracket may have opened a quotation.
_MAY_GO_ON = re.compile(r'(?:[0-9]|[ {\[(=:>]")\Z')
_NOTHING_MORE = re.compile(r"\s*+(?:`++\s*+)?\Z")
_FENCE = re.compile(r"```\w*+")
_WORD = re.compile(r"[^\W_]")
_WORD_OR_QUOTING = re.compile(r"[^\W_]|^ *+>|~~")
_DENIAL = r"(?:\b(?:no|not|cannot|never|without)|n['\u2019]t)\b"
_HEDGE = re.compile(rf"{_DENIAL}|\b(?:if|unless|until|once|would|could|might|but)\b", re.IGNORECASE)
_CODE = re.compile(r"`[^`\n]*+`")
_SENTENCE_END = re.compile(r"[.!?]\s|\n")
_RETRACTION = re.compile(r"\b(?:wait|actually|correction|scratch that)[,:.!]", re.IGNORECASE)

_Wanted: TypeAlias = Literal["key", "value", "item", "comma"]

_BROKEN = "holds a JSON object that is broken or cut short"


class NoAnswerFound(ValueError):
    """The message says why, and follows a subject such as "the reply"."""


def recover_object(reply: str, tag: str | None = None, names: Collection[str] = ()) -> JsonObject:
    """Return the object that a reply gives as its answer. It may give the same one repeatedly.

    Args:
        tag: The member that names a choice. Objects without it are not rival answers.
        names: The choices that ``tag`` can name.

    Raises:
        NoAnswerFound: There is no object, or there is doubt about which one is meant.
    """
    try:
        if type(whole := parse_json(reply)) is dict:
            return whole
    except ValueError:
        pass
    if (text := without_reasoning(reply)) is None:
        raise NoAnswerFound("has no answer that stands apart from its reasoning")
    if not (objects := _objects_in(text)):
        raise NoAnswerFound("holds no complete JSON object")
    answers = [each for each in objects if tag in each[0]] or objects
    if len({json.dumps(without_nulls(found), sort_keys=True) for found, _, _ in answers}) > 1:
        raise NoAnswerFound("holds several different JSON objects, where one is wanted")
    answer = answers[0][0]
    starts, ends = [start for _, start, _ in answers], [end for _, _, end in answers]
    prose = [text[end:start] for end, start in zip([0, *ends], [*starts, None], strict=True)]
    if tag and _casts_doubt(prose, tag, [name for name in names if name != answer.get(tag)]):
        raise NoAnswerFound("has words that leave its JSON object in doubt; give the object alone")
    return answer


def sole_object(text: str) -> JsonObject | None:
    """Return the object that is all of ``text``, mended as in `recover_object`."""
    try:
        whole = parse_json(text)
    except ValueError:
        if not text.startswith("{"):
            return None
        try:
            whole, end = _read_object(text, 0)
        except NoAnswerFound:
            return None
        if end < len(text):
            return None
    return whole if type(whole) is dict else None


def parse_json(text: str) -> Json:
    """Decode strict JSON in which no key has two values, or raise ``ValueError``."""
    try:
        return _DECODER.decode(text)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _members(pairs: list[tuple[str, Json]]) -> JsonObject:
    members = dict(pairs)
    if len(members) < len(pairs):
        for key, value in pairs:
            if type(value) is not type(members[key]) or value != members[key]:
                raise ValueError(f"the key {key!r:.80} has two values")
    return members


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


_DECODER = json.JSONDecoder(object_pairs_hook=_members, parse_constant=_refuse_constant)


def _objects_in(text: str) -> list[tuple[JsonObject, int, int]]:
    """Return each outermost object, with its start and end. Other braces must pair up."""
    objects = []
    end = depth = 0
    while brace := _BRACE.search(text, end):
        end = brace.end()
        if brace["object"] and not depth:
            found, end = _read_object(text, brace.start())
            objects.append((found, brace.start(), end))
        elif brace["open"]:
            depth += 1
        elif brace["object"] or not depth:
            raise NoAnswerFound(_BROKEN)
        else:
            depth -= 1
    if depth:
        raise NoAnswerFound(_BROKEN)
    return objects


def _read_object(text: str, start: int) -> tuple[JsonObject, int]:
    """Return the object that opens at ``start``, and where it ends."""
    opened = ["{"]
    pieces: list[str] = []
    kept, end = start, start + 1
    wanted: _Wanted = "key"
    comma = None
    while 0 < len(opened) <= MAX_DEPTH and (token := _TOKEN.match(text, end)):
        kind, end = token.lastgroup, token.end()
        in_object = opened[-1] == "{"
        if kind == "key" and wanted == "key":
            wanted = "value"
        elif kind == "scalar" and wanted in ("value", "item"):
            wanted = "comma"
        elif kind == "open" and wanted in ("value", "item"):
            opened.append(token[kind])
            wanted = "key" if token[kind] == "{" else "item"
        elif kind == "comma" and wanted == "comma":
            wanted = "key" if in_object else "item"
        elif kind == "close" and wanted != "value" and (token[kind] == "}") == in_object:
            if comma is not None:
                pieces.append(text[kept:comma])
                kept = comma + 1
            opened.pop()
            wanted = "comma"
        else:
            raise NoAnswerFound(_BROKEN)
        comma = end - 1 if kind == "comma" else None
    pieces.append(text[kept:end])
    if opened:
        last_is_whole = wanted == "comma" and not _MAY_GO_ON.search(text, end - 2, end)
        if len(opened) > 1 or not last_is_whole or not _NOTHING_MORE.match(text, end):
            raise NoAnswerFound(_BROKEN)
        pieces.append("}")
    try:
        return parse_json("".join(pieces)), end
    except ValueError as error:
        raise NoAnswerFound(f"holds a JSON object in which {error}") from None


def _casts_doubt(prose: list[str], tag: str, rivals: Collection[str]) -> bool:
    """Whether the words before, between and after the copies of an object may overrule it."""
    words = "\n".join(prose)
    if re.search(rf"""(?<!\w){re.escape(tag)}[\\"'”`*]*+\s*+[:=]""", words, re.IGNORECASE):
        return True  # Another verdict, in a form that cannot be read.
    before, after = _FENCE.sub("", prose[0]), _FENCE.sub("", prose[-1])
    if after.lstrip(" `*\"'").startswith("?") or _RETRACTION.search(after):
        return True
    sentence = f"{_SENTENCE_END.split(before)[-1]} {_SENTENCE_END.split(after, 1)[0]}"
    if _HEDGE.search(_CODE.sub("", sentence)):
        return True
    # An object that has a line to itself, first or last, is an answer. Any other may be a quote.
    if not _WORD_OR_QUOTING.search(before.rpartition("\n")[2] + after.partition("\n")[0]):
        if not _WORD.search(after) and not before.rstrip().endswith(":"):
            return False
        if not _WORD.search(before):  # An explanation follows, which may well rule the others out.
            words = re.sub(rf"{_DENIAL}(?: \w++){{1,3}}", "", words, flags=re.IGNORECASE)
    return any(re.search(rf"(?<!\w){re.escape(it)}(?!\w)", words, re.IGNORECASE) for it in rivals)
