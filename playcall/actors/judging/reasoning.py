"""Separate a model's answer from the thinking that some servers leave in its text."""

import re

_NAME = r"(?:seed:)?(?:think|thinking|thoughts?|reasoning|reflection|scratchpad)"
_TAG = (
    rf"(?P<opening><{_NAME}>|\[THINK\]|◁think▷|<\|channel\|?>(?:analysis|thought))"
    rf"|(?P<closing></{_NAME}>|\[/THINK\]|◁/think▷|<channel\|>|<\|channel\|>final<\|message\|>)"
)
_ANY_TAG = re.compile(_TAG, re.IGNORECASE)
_TAG_STARTS = ("<", "◁", "[T", "[t", "[/")
# A tag is only being talked about if it is in a JSON string, or in quotes of its own.
_TAG_OR_MENTION = re.compile(
    rf"""[:,\[]\s*+"(?:[^"\\\n]++|\\.)*+"(?=\s*+[,\]}}])|([`'"])[<\[]/?{_NAME}[>\]]\1|{_TAG}""",
    re.IGNORECASE,
)
_OBJECT_EDGE = re.compile(r"""\{\s*+(?:["']|\w++:)|\}""")
_SENTENCE_GOES_ON = re.compile(r"[,.;]| [a-z]")


def without_reasoning(text: str) -> str | None:
    """Return the text outside its reasoning blocks, or ``None`` if that cannot be told.

    A block that is never closed means that the model was cut off before it had decided. A closing
    tag with no opening one ends a block that the server's prompt template opened, unless it looks
    like a part of a sentence or of a broken JSON string.
    """
    if not (any(map(text.__contains__, _TAG_STARTS)) and _ANY_TAG.search(text)):
        return text
    kept: list[str] = []
    start = depth = 0
    for tag in _TAG_OR_MENTION.finditer(text):
        if tag["opening"]:
            if not depth:
                kept.append(text[start : tag.start()])
            depth += 1
        elif tag["closing"] and depth:
            if not _in_sentence(tag):
                start, depth = tag.end(), depth - 1
        elif tag["closing"]:
            if _in_sentence(tag) or _leaves_object_open(text[start : tag.start()]):
                return None
            kept, start = [], tag.end()
    return None if depth else "".join([*kept, text[start:]])


def _leaves_object_open(text: str) -> bool:
    depth = 0
    for edge in _OBJECT_EDGE.findall(text):
        depth = max(depth - 1, 0) if edge == "}" else depth + 1
    return depth > 0


def _in_sentence(tag: re.Match[str]) -> bool:
    text = tag.string
    return text.endswith(" ", 0, tag.start()) and bool(_SENTENCE_GOES_ON.match(text, tag.end()))
