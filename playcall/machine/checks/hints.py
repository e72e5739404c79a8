"""Did-you-mean hints, up to a limit on their cost."""

from collections.abc import Collection

from playcall.files import did_you_mean, near_match


class Hints:
    """A hint compares a word with every name, so a huge, badly broken file cannot have them all."""

    def __init__(self) -> None:
        self._comparisons_left = 100_000

    def match(self, word: str, known: Collection[str]) -> str | None:
        return near_match(word, known) if self._afford(known) else None

    def hint(self, word: str, known: Collection[str]) -> str | None:
        return did_you_mean(word, known) if self._afford(known) else None

    def _afford(self, known: Collection[str]) -> bool:
        self._comparisons_left -= len(known)
        return self._comparisons_left > 0
