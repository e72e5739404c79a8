"""Which actors may work on which subject. A misfit is refused before anything happens."""

import contextlib
from collections.abc import Iterator, Mapping

from playcall.files import Fault
from playcall.harness.actors.contract import Actor
from playcall.harness.actors.registry import RegistryError, actor_class, actor_ids
from playcall.harness.evidence.trace import LaneKind
from playcall.harness.lab.definition import Lab
from playcall.harness.lab.humanish import HOSTED
from playcall.harness.lab.serving import SERVED

_LANES: Mapping[str, tuple[LaneKind, ...]] = {
    "workspace": ("code",),
    **dict.fromkeys(("app-url", *SERVED), ("computer-use", "scripted-browser")),
    "local-app": ("computer-use",),
    "terminal-product": ("terminal",),
}
_WITH_FRAMES = ("computer-use", "scripted-browser")


def lane_kind_of(actor: type[Actor], source: str) -> LaneKind | None:
    """The lane on which an actor can serve this kind of subject, if there is one."""
    able = actor.capabilities()
    for lane in _LANES[source]:
        if lane in able.lanes and (able.produces_screenshots or lane not in _WITH_FRAMES):
            return lane
    return None


def routing_faults(lab: Lab) -> Iterator[Fault]:
    yield from _subject_faults(lab)
    source, target = lab.subject.source, lab.execution.target
    if target != "local" and (lab.live or not target.startswith(HOSTED)):
        message = f"unsupported: the hosted target {target!r}"
        message = message if target.startswith(HOSTED) else f"{target!r} is unknown"
        yield Fault(("execution", "target"), message, "use 'local'")
    if not lab.actors:
        yield Fault(("actors",), "lists no actor")
    for index, entry in enumerate(lab.actors):
        try:
            if lane_kind_of(actor_class(entry.type), source):
                continue
            message = f"the actor {entry.type!r} cannot work on a subject of source {source!r}"
        except RegistryError as error:
            message = str(error)
        yield Fault(("actors", index, "type"), message, f"these fit: {', '.join(_fit(source))}")


def _subject_faults(lab: Lab) -> Iterator[Fault]:
    subject, scenario = lab.subject, lab.scenario
    for path, value, source, needed in (
        (("subject", "appUrl"), subject.app_url, ("app-url", "local-app"), ("app-url",)),
        (("subject", "product"), subject.product, ("terminal-product",), ("terminal-product",)),
        (("subject", "repos"), subject.repos or None, ("clone",), ("clone",)),
        (("subject", "serve"), subject.serve, SERVED, SERVED),
        (("subject", "state"), subject.state.seed or None, SERVED, ()),
        (("subject", "env"), subject.env or None, SERVED, ()),
        (("subject", "envValues"), subject.env_values or None, SERVED, ()),
        (("subject", "path"), subject.path, ("workspace",), ()),
        (("scenario", "checkFiles"), scenario.check_files, ("workspace",), ()),
        (("scenario", "suite"), scenario.suite, ("workspace",), ()),
    ):
        if value is None and subject.source in needed:
            yield Fault(path, f"is missing, and the source {subject.source!r} needs it")
        elif value is not None and subject.source not in source:
            yield Fault(path, f"is for the source {source[0]!r}, not {subject.source!r}")


def _fit(source: str) -> Iterator[str]:
    for actor_id in actor_ids():
        with contextlib.suppress(RegistryError):
            if lane_kind_of(actor_class(actor_id), source):
                yield actor_id
