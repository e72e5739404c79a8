"""Harbor's tasks, such as Terminal-Bench's: an image, an instruction, and a script that rewards."""

import math
import os
import re
import tomllib
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Annotated, Any

import msgspec

from playcall.files import MAX_BYTES, read_text
from playcall.harness.evidence.outcomes import HarnessError
from playcall.harness.lab.cases import Case
from playcall.harness.lab.tasks import HarborTask, Task
from playcall.harness.suites.grading import Grade
from playcall.harness.suites.reading import SetAside, refusal

_CONFIG = "task.toml"
_CANARIES = re.compile(r"\A(?:[ \t]*(?:<!--.*canary.*-->|#.*canary.*)[ \t]*\n)+", re.IGNORECASE)
_VARIABLE = re.compile(r"\$\{([^}:]+)(?::-(.*))?\}")
# Podman pulls from a path, as in `oci:/images/a`, and a lab's image may be a folder.
_PATH = re.compile(r"^[./~]|:[./]|\.\.")
_MEGABYTES = {"G": 1024, "M": 1, "K": 1 / 1024}
# By section and key, what a task asks for with any true value there.
_LACKING = {
    ("", "steps"): "several steps",
    ("environment", "gpus"): "a GPU",
    ("environment", "tpu"): "a TPU",
    ("environment", "mcp_servers"): "MCP servers",
    ("environment", "skills_dir"): "skills for its agent",
    ("environment", "healthcheck"): "a health check",
    ("verifier", "environment"): "a separate container for its tests",
    ("verifier", "collect"): "hooks that collect files",
}


class _Section(msgspec.Struct):
    """Of the keys that ``[agent]``, ``[verifier]``, ``[solution]`` and ``[environment]`` have."""

    timeout_sec: Annotated[float, msgspec.Meta(gt=0, lt=1e9)] | None = None
    build_timeout_sec: Annotated[float, msgspec.Meta(gt=0, lt=1e9)] = 600
    user: str | int | None = None
    env: dict[str, str] = msgspec.field(default_factory=dict)
    network_mode: str | None = None
    allow_internet: bool | None = None
    allowed_hosts: tuple[str, ...] = ()
    environment_mode: str | None = None
    docker_image: str | None = None
    workdir: str | None = None
    os: str = "linux"
    cpus: float | None = None
    memory_mb: int | None = None
    memory: Annotated[str, msgspec.Meta(pattern=r"^[\d.]+[GMKgmk]$")] | None = None


class _Config(msgspec.Struct):
    metadata: dict[str, Any] = msgspec.field(default_factory=dict)
    agent: _Section = msgspec.field(default_factory=_Section)
    verifier: _Section = msgspec.field(default_factory=_Section)
    solution: _Section = msgspec.field(default_factory=_Section)
    environment: _Section = msgspec.field(default_factory=_Section)


def read(
    path: Path, passed: Collection[str], digest: Callable[[Path], str]
) -> Iterator[Case | SetAside]:
    """``path`` is a task, or has tasks below it. They may read the ``passed`` variables of ours."""
    for folder in _tasks_in(path):
        try:
            raw = tomllib.loads(read_text(folder / _CONFIG))
            config = msgspec.convert(raw, _Config)
            if needs := [*_needs(folder, raw, config, passed), *_files_outside(folder, path)]:
                yield SetAside(folder.name, f"it needs {' and '.join(needs)}")
            else:
                yield _case(folder, config, passed, digest(folder))
        except ValueError as error:
            raise refusal(folder / _CONFIG, f"is not that of a Harbor task: {error}") from None


def _tasks_in(folder: Path, depth: int = 3) -> Iterator[Path]:
    if (folder / _CONFIG).is_file():
        yield folder
    elif depth:
        for below in sorted(folder.glob("[!.]*/")):
            yield from _tasks_in(below, depth - 1)


def _needs(
    folder: Path, raw: dict[str, Any], config: _Config, passed: Collection[str]
) -> Iterator[str]:
    machine, files = config.environment, folder / "environment"
    for (section, key), need in _LACKING.items():
        if (raw.get(section, {}) if section else raw).get(key):
            yield need
    if any(files.glob("docker-compose.y*ml")):
        yield "several services (a compose file)"
    elif machine.docker_image and not (files / "Dockerfile").exists() and any(files.glob("*")):
        yield "files copied into a ready image"
    if _PATH.search(machine.docker_image or ""):
        yield "an image from a path of this machine's"
    if machine.os.lower() != "linux":
        yield machine.os.title()
    if config.verifier.environment_mode == "separate":
        yield _LACKING["verifier", "environment"]
    for phase in config.agent, config.verifier:
        own = phase.network_mode, phase.allowed_hosts
        if phase.network_mode and own != (_network(machine) or "public", machine.allowed_hosts):
            yield "a network that changes between its phases"
            break
    for part in machine, config.verifier, config.solution:
        for value in part.env.values():
            if _resolved(value, passed) is None:
                yield f"the variable {value[2:-1]} (set it, and name it in the suite's `passEnv`)"


def _files_outside(folder: Path, suite: Path) -> Iterator[str]:
    """These links would be followed here. Any other is copied as a link, into the container."""
    for name in "instruction.md", "environment/Dockerfile", "tests/test.sh", "solution/solve.sh":
        for path in folder / name, (folder / name).parent:
            aim = Path(os.path.realpath(path))
            if not any(aim.is_relative_to(it.resolve()) for it in (folder, suite)):
                yield f"a file outside the suite, to which {name} leads"
                break


def _resolved(value: str, passed: Collection[str]) -> str | None:
    """A task is a stranger's code, so it gets no variable of ours that the lab does not name."""
    if not (found := _VARIABLE.fullmatch(value)):
        return value
    name, default = found.groups()
    return os.environ.get(name, default) if name in passed else default


def _network(machine: _Section) -> str | None:
    return machine.network_mode or ("no-network" if machine.allow_internet is False else None)


def _case(folder: Path, config: _Config, passed: Collection[str], digest: str) -> Case:
    def env(section: _Section) -> dict[str, str]:
        return {name: _resolved(value, passed) or "" for name, value in section.env.items()}

    def user(section: _Section) -> str | None:
        return None if section.user is None else str(section.user)

    machine, agent, size = config.environment, config.agent, config.environment.memory
    if not (machine.docker_image or (folder / "environment/Dockerfile").is_file()):
        raise ValueError("there is no `docker_image`, and no environment/Dockerfile")
    memory = int(float(size[:-1]) * _MEGABYTES[size[-1].upper()]) if size else machine.memory_mb
    has_solution = (folder / "solution/solve.sh").is_file()
    return Case(
        id=folder.name,
        goal=_CANARIES.sub("", read_text(folder / "instruction.md")).strip(),
        check=_running(folder, "tests/test.sh"),
        solution=_running(folder, "solution/solve.sh") if has_solution else None,
        image=machine.docker_image or str(folder / "environment"),
        env=env(machine),
        timeout_ms=math.ceil(agent.timeout_sec * 1000) if agent.timeout_sec else None,
        data={key: it for key, it in config.metadata.items() if not key.startswith("author")},
        task=Task(
            check_timeout_ms=math.ceil((config.verifier.timeout_sec or 600) * 1000),
            workdir=machine.workdir,
            harbor=HarborTask(
                folder=str(folder),
                digest=digest,
                agent_user=user(agent),
                verifier_user=user(config.verifier),
                cpus=machine.cpus,
                memory_mb=memory,
                network=_network(machine),
                allowed_hosts=machine.allowed_hosts,
                build_timeout_ms=math.ceil(machine.build_timeout_sec * 1000),
                verifier_env=env(config.verifier),
                solution_env=env(config.solution),
            ),
        ),
    )


def _running(folder: Path, script: str) -> str:
    """The command for a script, which in a download may have lost its right to be run."""
    first = read_text(folder / script).partition("\n")[0]
    return f"{first[2:].strip() if first.startswith('#!') else 'bash'} /{script}"


def grade_rewards(logs: Path) -> Grade:
    """Grade by a copy of ``/logs/verifier``. A pass is a reward of 1 or, of several, 1 for each.

    Raises:
        HarnessError: The tests left no finite reward, so they did not run to their end.
    """
    named, single = logs / "reward.json", logs / "reward.txt"
    try:
        if os.path.lexists(named):
            rewards = msgspec.json.decode(_reward_text(named), type=dict[str, float])
        elif os.path.lexists(single):
            rewards = {"reward": float(_reward_text(single))}
        else:
            raise HarnessError("the tests left no reward.txt or reward.json", "check")
        if not rewards or not all(abs(it) <= 1e300 for it in rewards.values()):
            raise ValueError("it holds no finite number")
        # The code under test may have written the file that the tests do not write.
        fell_short = os.path.lexists(single) and float(_reward_text(single)) < 1
    except (ValueError, OSError) as error:
        raise HarnessError(f"the tests' reward cannot be read: {error}", "check") from None
    reward = rewards.get("reward", min(rewards.values()))
    if reward >= 1 and fell_short:
        raise HarnessError("reward.json is a pass, and reward.txt is not", "check")
    which = "reward" if "reward" in rewards else "lowest reward"
    return Grade(reward >= 1, f"The {which} is {reward:g}.", rewards)


def _reward_text(path: Path) -> bytes:
    """A container wrote it, so it may be a link to a file of ours, or a pipe."""
    if path.is_symlink() or not path.is_file() or path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path.name} is not a small, plain file")
    return path.read_bytes()
