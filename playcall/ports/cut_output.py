"""The line that stands for the start of an output which was too long to keep.

It is part of the text, so it goes wherever the text does: into prompts, traces and snapshots.
"""

import re

_NOTICE = re.compile(r"\[cut: the first [0-9,]+ bytes are missing\]\n", re.IGNORECASE)


def with_cut_notice(tail: str, missing: int) -> str:
    return f"[cut: the first {missing:,} bytes are missing]\n{tail}"


def is_cut(text: str) -> bool:
    return _NOTICE.match(text) is not None
