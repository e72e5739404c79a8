"""What the containers of a lab are made from, and what they may reach."""

import contextlib
import functools
import ipaddress
import os
import re
from collections.abc import Mapping
from pathlib import Path

import attrs

from playcall.agents.programs.confined import lendable_programs, model_hosts, named_files
from playcall.harness.lab.cases import Case
from playcall.harness.planning.folders import context_digest
from playcall.harness.planning.plan import Plan, Seat
from playcall.supervision.sandboxes.backend import Access, ContainerSettings, ImageSource
from playcall.supervision.sandboxes.hosts import Host
from playcall.supervision.sandboxes.tools import SYSTEM

DEFAULT_IMAGE = "python:3.13"


class ContainerAccess:
    """The tools are the image's, so a container is shown only what the lab names."""

    def __init__(self, plan: Plan, hidden: frozenset[Path], home: Mapping[str, str]) -> None:
        lab = self._lab = plan.lab
        network = lab.policies.network
        self._digest_of = functools.cache(context_digest)
        self._script = Access(
            readable=frozenset(map(lab.path, lab.policies.readable)),
            hidden=hidden | plan.hidden | {lab.folder / ".playcall"},
            hosts=None if network == "open" else frozenset(map(Host.parse, network)),
            home=home,
        )

    def of(self, case: Case | None, seat: Seat | None = None) -> Access:
        """For an actor or, with no seat, for a set-up or a check. This blocks."""
        access, task = self._script, case and case.task and case.task.harbor
        agents = [it for it in seat.actor.agents() if it.takes("command")] if seat else []
        lent = {word: path for it in agents for word, path in lendable_programs(it).items()}
        named = {path for spec in agents for path in named_files(spec) if str(path) not in lent}
        readable = access.readable | {it for it in named if not any(map(it.is_relative_to, SYSTEM))}
        if seat and seat.actor.sees_answers and not task:
            readable |= {self._lab.folder.resolve()}
        hosts, models = access.hosts, frozenset[Host]().union(*map(model_hosts, agents))
        settings = ContainerSettings(image=self._image(case), lent=lent, loopback=models)
        if task:
            if task.network == "no-network":
                hosts = frozenset()
            elif task.network == "allowlist":
                hosts = (hosts or frozenset()) | public_hosts(task.allowed_hosts)
            settings = attrs.evolve(
                settings,
                user=task.agent_user,
                cpus=task.cpus,
                memory_mb=task.memory_mb,
                notes_refusals=task.network != "no-network",
            )
        hosts = None if hosts is None else hosts | models
        return attrs.evolve(access, readable=readable, hosts=hosts, container=settings)

    def _image(self, case: Case | None) -> ImageSource:
        name = (case and case.image) or self._lab.execution.image or DEFAULT_IMAGE
        source = ImageSource(name)
        # What a suite gives as a name must not be taken for a folder beside the lab.
        is_name = case and case.task and case.image and not Path(name).is_absolute()
        folder = self._lab.path(name)
        if not is_name and os.path.isfile(folder / "Dockerfile"):  # noqa: PTH113 (Path raises for a long word)
            source = ImageSource(f"playcall-task:{self._digest_of(folder)}", folder)
        if case and case.task and case.task.harbor and case.task.harbor.build_timeout_ms:
            return attrs.evolve(source, seconds=case.task.harbor.build_timeout_ms / 1000)
        return source


def public_hosts(names: tuple[str, ...]) -> set[Host]:
    """A task is a stranger's, so its own list opens only the web's ports of public hosts."""
    hosts = set()
    for name in names:
        with contextlib.suppress(ValueError):
            hosts.add(Host.parse(name))
    return {it for it in hosts if it.port in (None, 80, 443) and _is_public(it.name)}


def _is_public(name: str) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(name).is_global
    # A resolver also takes `127.1` for an address, and a single word for a neighbour.
    return bool(re.search(r"\.(?!(?:localhost|local|internal|lan)$)[a-z][\w-]*$", name))
