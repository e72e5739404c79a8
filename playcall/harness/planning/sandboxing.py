"""Which kind of sandbox a lab gets."""

import sys
from collections.abc import Iterable, Iterator
from typing import Literal, TypeAlias

from playcall.files import Fault
from playcall.harness.actors.contract import Actor
from playcall.harness.lab.cases import Case
from playcall.harness.lab.definition import Lab

SandboxKind: TypeAlias = Literal["bubblewrap", "container", "none"]


def sandbox_kind(lab: Lab, *, has_images: bool) -> SandboxKind:
    if lab.execution.sandbox != "auto":
        return lab.execution.sandbox
    needs_container = has_images or lab.execution.image or sys.platform != "linux"
    return "container" if needs_container else "bubblewrap"


def works_in_image(case: Case) -> bool:
    """Whether its files are the image's own, and not a workspace that is mounted there."""
    return bool(case.image and case.task and (case.task.harbor or case.task.workdir))


def image_faults(lab: Lab, case: Case, actors: Iterable[Actor]) -> Iterator[Fault]:
    """What keeps a case from running in its image, or in the lab's."""
    if (kind := lab.execution.sandbox) not in ("auto", "container"):
        message = f"the case {case.id!r} has an image, which {kind!r} cannot run"
        yield Fault(("execution", "sandbox"), message, "use `auto` or `container`")
    image = case.image or lab.execution.image or ""
    if image.startswith((".", "/")) and not lab.path(f"{image}/Dockerfile").is_file():
        yield Fault(("scenario",), f"there is no {image}/Dockerfile, for the case {case.id!r}")
    if not works_in_image(case):
        return
    if lab.subject.path:
        yield Fault(("subject", "path"), f"the case {case.id!r} has its files in its image")
    for actor in actors:
        if actor.uses_workspace and not actor.works_through_programs:
            message = f"the actor {actor.id!r} cannot work in the image of the case {case.id!r}"
            yield Fault(("actors",), message)
