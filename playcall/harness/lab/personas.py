"""Personas, and the instructions that make a model behave like one."""

import functools
import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Literal, TypeAlias

import attrs

from playcall.agents.secrets.redaction import digest
from playcall.files import Fault, parse_yaml, read_text

Level: TypeAlias = Literal["low", "medium", "high"]

COMPILER_VERSION = 2
MAX_BYTES = 64 * 1024

PATIENCE: Mapping[Level, str] = {
    "low": "You have little patience. When the same friction gets in your way again, stop, "
    "and name it.",
    "medium": "You put up with some friction. When it outweighs what you came for, stop, "
    "and name it.",
    "high": "You are persistent. Keep recovering from setbacks until you reach a dead end; "
    "then stop, and name it.",
}
SKILL: Mapping[Level, str] = {
    "low": "You are not technical. Use only the controls that you can see, and say so "
    "whenever something confuses you.",
    "medium": "You are at ease with everyday software. Take the plain, ordinary way.",
    "high": "You are an expert. Use shortcuts and advanced options, within the product's own "
    "interface.",
}
_LEVELS: Mapping[str, Level] = {level: level for level in PATIENCE}
_NO_NEEDS = ("", "none", "none_declared", "not_applicable")
_VERDICT_MARKER = re.compile(r"HUMANISH_ACTOR_(VERDICT|NONCE)", re.IGNORECASE)


@attrs.frozen
class Traits:
    patience: Level | None = None
    skill: Level | None = None
    accessibility_needs: str | None = None

    def directives(self) -> Iterator[str]:
        """An instruction for each trait that is set: in words, never counts."""
        if self.patience:
            yield PATIENCE[self.patience]
        if self.skill:
            yield SKILL[self.skill]
        if self.accessibility_needs:
            yield accessibility_directive(self.accessibility_needs)


@attrs.frozen(kw_only=True, slots=False)
class Persona:
    id: str
    name: str
    summary: str | None = None
    background: str | None = None
    traits: Traits = Traits()
    goals: tuple[str, ...] = ()
    constraints: tuple[str, ...] = ()
    source_digest: str | None = None

    @functools.cached_property
    def section(self) -> str:
        """The text that opens the prompt of every actor that is a model."""
        lines = [f"You are {self.name}.", self.summary, self.background, *self.traits.directives()]
        for heading, entries in ("Your goals:", self.goals), ("Your rules:", self.constraints):
            lines += [heading, *(f"- {entry}" for entry in entries)] if entries else []
        return _VERDICT_MARKER.sub(r"(\1 marker removed)", "\n".join(filter(None, lines)))

    @property
    def traits_applied(self) -> tuple[str, ...]:
        applied = {
            "patience": self.traits.patience,
            "skill": self.traits.skill,
            "accessibility": self.traits.accessibility_needs,
            "constraints": len(self.constraints),
        }
        return tuple(f"{name}:{value}" for name, value in applied.items() if value)


def accessibility_directive(need: str) -> str:
    if (spelling := _spelling(need)) in ("keyboard_first", "keyboard_only"):
        return "You work by keyboard. A step that only a mouse can do has failed; say so."
    if "terminal" in spelling or "output" in spelling:
        return "You need clear output. Report noisy or cluttered output as a defect."
    return f'You have this accessibility need, and it is a requirement: "{need}".'


@attrs.frozen
class _TraitKeys:
    patience: str | None = None
    technical_confidence: str | None = None
    accessibility_needs: str | None = None


@attrs.frozen
class _PersonaFile:
    schema: str | None = None
    id: str | None = None
    name: str | None = None
    summary: str | None = None
    background: str | None = None
    traits: _TraitKeys = _TraitKeys()
    goals: tuple[str, ...] = ()
    constraints: tuple[str, ...] = ()


def load_persona(
    path: str | os.PathLike[str], warn: Callable[[Fault], object] = lambda fault: None
) -> Persona:
    """Read a persona file. ``warn`` is told of unknown keys and levels.

    Raises:
        ValidationError: The file is missing, over 64 KiB, or has a value of the wrong type.
    """
    text = read_text(path, max_bytes=MAX_BYTES)
    document = parse_yaml(text, os.fspath(path))
    keys = document.structure(_PersonaFile, on_unknown=warn)
    background = (keys.background or "").strip() or None

    def level(key: str, word: str | None) -> Level | None:
        found = _LEVELS.get(_spelling(word or ""))
        if word and not found:
            warn(document.locate(Fault(("traits", key), f"{word!r} is not low, medium or high")))
        # A background speaks for itself; a default could contradict it.
        return found or (None if background else "medium")

    need = _one_line(keys.traits.accessibility_needs)
    return Persona(
        id=_one_line(keys.id) or Path(path).stem,
        name=_one_line(keys.name) or Path(path).stem,
        summary=_one_line(keys.summary) or None,
        background=background,
        traits=Traits(
            level("patience", keys.traits.patience),
            level("technical_confidence", keys.traits.technical_confidence),
            None if _spelling(need) in _NO_NEEDS else need,
        ),
        goals=tuple(filter(None, map(_one_line, keys.goals))),
        constraints=tuple(filter(None, map(_one_line, keys.constraints))),
        source_digest=digest(text, 12),
    )


def _one_line(text: str | None) -> str:
    return " ".join((text or "").split())


def _spelling(word: str) -> str:
    return re.sub(r"[\s-]+", "_", word.strip().lower())
