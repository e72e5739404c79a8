"""What a suite gives a case, beyond what the columns of a case can say."""

import msgspec


class _Struct(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True):
    pass


class HarborTask(_Struct, frozen=True, kw_only=True):
    """What the container of a Harbor task needs."""

    folder: str
    """It has ``tests/``, for ``/tests``, and may have ``solution/``, for ``/solution``."""
    digest: str = ""
    """Of all in the folder, so that an edit there makes it another case."""
    agent_user: str | None = None
    verifier_user: str | None = None
    cpus: float | None = None
    memory_mb: int | None = None
    network: str | None = None
    """``public``, ``no-network`` or ``allowlist``."""
    allowed_hosts: tuple[str, ...] = ()
    build_timeout_ms: int | None = None
    verifier_env: dict[str, str] = msgspec.field(default_factory=dict)
    solution_env: dict[str, str] = msgspec.field(default_factory=dict)


class Task(_Struct, frozen=True, kw_only=True):
    """A case's own files, and how the output of its check is graded."""

    files: dict[str, bytes] = msgspec.field(default_factory=dict)
    """Written into the workspace before the set-up. One that starts with ``#!`` can be run."""
    check_files: dict[str, bytes] = msgspec.field(default_factory=dict)
    """Written into the check's workspace in the same way."""
    submit: tuple[str, ...] = ()
    """In place of ``scenario.submit``, where the lab has none."""
    check_input: str | None = None
    solution_input: str | None = None
    """What the check and the solution read on stdin."""
    check_timeout_ms: int | None = None
    grader: str | None = None
    """Which reader of the check's output decides. Without one, the exit status does."""
    tests: tuple[str, ...] = ()
    """The tests that must pass."""
    kept_tests: tuple[str, ...] = ()
    """The tests that passed before the work, and must not break."""
    workdir: str | None = None
    """Where in the case's image the work is done."""
    harbor: HarborTask | None = None
