"""Reads ``humanish.study.v3`` as a lab. It says the same things, with the keys in other places."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal

import attrs
from attrs.validators import ge, le, optional

from playcall.files import REST, Document, Fault, KeyPath
from playcall.ports.wire import Json

STUDY_SCHEMA = "humanish.study.v3"

_ACTOR: KeyPath = ("actors", 0)
_AS_IN_A_LAB = (
    *("schema", "id", "title", "description"),
    *("execution", "policies", "review", "defaults", "comms"),
)


@attrs.frozen(kw_only=True)
class _Participants:
    """One participant or, with a ``count``, several alike."""

    count: int | None = attrs.field(default=None, validator=optional([ge(1), le(10_000)]))
    lane: Mapping[str, Any] = attrs.field(factory=dict, metadata=REST)


@attrs.frozen(kw_only=True)
class _StudyKeys:
    route: Literal["computer-use", "scripted", "terminal", "shared-world", "preview"]
    actor: Mapping[str, Any]
    subject: Mapping[str, Any]
    mode: str | None = None
    scenario: str | None = None
    participants: int | _Participants | tuple[_Participants, ...] | None = None
    surfaces: tuple[Literal["desktop", "mobile"], ...] = ()
    caps: Mapping[str, Any] | None = None
    schema: str
    id: str
    title: str | None = None
    description: str | None = None
    execution: Mapping[str, Any] | None = None
    policies: Mapping[str, Any] | None = None
    review: Mapping[str, Any] | None = None
    defaults: Mapping[str, Any] | None = None
    comms: Mapping[str, Any] | None = None


@attrs.frozen
class _Study(Document):
    """A study in the shape of a lab. Its faults name the keys that its author wrote."""

    origins: Mapping[KeyPath, KeyPath] = attrs.field(factory=dict)

    def locate(self, fault: Fault) -> Fault:
        for length in range(len(fault.path), 0, -1) if fault.file is None else ():
            if origin := self.origins.get(fault.path[:length]):
                return super().locate(attrs.evolve(fault, path=origin + fault.path[length:]))
        return super().locate(fault)


def as_lab(document: Document) -> Document:
    """Raise `ValidationError` if the keys that only a study has are wrong."""
    study = document.structure(_StudyKeys, keys="camel")
    document.refuse(_faults(study))
    origins: dict[KeyPath, KeyPath] = {
        _ACTOR: ("actor",),
        ("scenario", "ref"): ("scenario",),
        ("scenario", "mode"): ("mode",),
        ("scenario", "caps"): ("caps",),
        ("subject", "topology"): ("route",),
        (*_ACTOR, "count"): ("participants",),
        (*_ACTOR, "laneFocus"): ("participants",),
    }
    actor = dict(study.actor)
    match study.participants:
        case int(count):
            actor["count"] = count
        case _Participants(count=count, lane=lane):
            actor |= _given(count=count, laneFocus=dict(lane) or None)
        case tuple(entries):
            lanes = [(n, lane) for n, entry in enumerate(entries) for lane in _lanes(entry)]
            actor["lanes"] = [lane for _, lane in lanes]
            for index, (n, _) in enumerate(lanes):
                origins[*_ACTOR, "lanes", index] = ("participants", n)
    if study.surfaces:
        actor["lanes"] = [{"id": name, "device": name} for name in study.surfaces]
    topology = study.route if study.route == "shared-world" else None
    data = {
        **_given(**{key: document.get(key) for key in _AS_IN_A_LAB}),
        "subject": {**study.subject, **_given(topology=topology)},
        "actors": [actor],
        "scenario": _given(ref=study.scenario, mode=study.mode, caps=study.caps and {**study.caps}),
    }
    return _Study(data, document.places, origins)


def _lanes(entry: _Participants) -> Iterator[dict[str, Json]]:
    if entry.count is None:
        yield dict(entry.lane)
    for number in range(1, (entry.count or 0) + 1):
        yield {**entry.lane, "id": f"{entry.lane['id']}-{number:02}"}


def _faults(study: _StudyKeys) -> Iterator[Fault]:
    for key in study.actor.keys() & {"count", "lanes", "laneFocus"}:
        yield Fault(("actor", key), "is not a key of a study", "use `participants`")
    for index, entry in enumerate(it if isinstance(it := study.participants, tuple) else ()):
        if entry.count and not entry.lane.get("id"):
            yield Fault(("participants", index), "has a `count`, so it needs an `id`")
    is_scripted = study.actor.get("type") == "scripted-browser"
    if study.participants is not None if is_scripted else study.surfaces:
        key = "participants" if is_scripted else "surfaces"
        yield Fault((key,), f"is not for the route {study.route!r}", "remove it")
    is_terminal = study.subject.get("source") == "terminal-product"
    taken = "scripted" if is_scripted else "terminal" if is_terminal else "computer-use"
    is_preview = study.actor.get("type") == "synthetic-persona"
    if study.route not in ("preview" if is_preview else taken, "shared-world"):
        yield Fault(("route",), "does not fit the subject and the actor", f"use {taken!r}")


def _given(**values: Json) -> dict[str, Json]:
    return {key: value for key, value in values.items() if value is not None}
