"""The keys of a subject that playcall starts itself."""

from typing import Literal, TypeAlias

import attrs
from attrs.validators import ge, gt

SERVED = ("clone", "this-repo", "local-tree")
"""The sources of such a subject."""

SeedTime: TypeAlias = Literal["before-build", "before-start", "after-ready"]


@attrs.frozen(kw_only=True)
class Serve:
    install: str | None = None
    build: str | None = None
    start: str
    url: str
    """Where the app listens, on the loopback interface of its sandbox."""
    install_timeout_ms: int = attrs.field(default=600_000, validator=gt(0))
    build_timeout_ms: int = attrs.field(default=600_000, validator=gt(0))
    ready_timeout_ms: int = attrs.field(default=180_000, validator=gt(0))


@attrs.frozen(kw_only=True)
class Seed:
    name: str
    command: str
    when: SeedTime = "before-start"
    timeout_ms: int = attrs.field(default=300_000, validator=gt(0))


@attrs.frozen
class AppState:
    seed: tuple[Seed, ...] = ()


@attrs.frozen
class Clone:
    depth: int = attrs.field(default=1, validator=ge(1))
