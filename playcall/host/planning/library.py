"""Finding a playbook: by path, in the config, beside its caller, or among the built-ins."""

import contextlib
import functools
import os
import pkgutil
import re
from pathlib import Path

import attrs

from playcall.files import Fault, ValidationError, did_you_mean, read_text, read_yaml
from playcall.files.text import StrPath
from playcall.host.planning.config import Config
from playcall.machine.load import load
from playcall.machine.playbook import Playbook
from playcall.machine.prompts import in_prompt_file
from playcall.ports.errors import with_type

BUILTINS = Path(__file__).resolve().parents[2] / "playbooks"

_SUFFIXES = (".yaml", ".yml", ".json")
_REGISTRY = re.compile(r"@sublang/playbook/([\w-]+)/registry")
_STATES_KEY = re.compile(r"""\bstates["']?[ \t]*:""")
_IMPORT = re.compile(r"[\w.]+:[\w.]+")


@attrs.frozen
class Source:
    """A playbook and where it came from: a file, a ``module:name``, or neither."""

    playbook: Playbook
    path: Path | None = None
    reference: str | None = None

    @property
    def builtin(self) -> bool:
        return self.path is not None and self.path.parent == BUILTINS


def builtin_ids() -> list[str]:
    return sorted(path.stem for path in BUILTINS.glob("*.yaml"))


def playbook_ids(config: Config | None = None) -> list[str]:
    """The ids that `find_playbook` knows: those in the config, then the built-ins."""
    config = config or Config()
    broken = [str(at[1]) for at in config.left_out if at[:-1] == ("playbooks",)]
    return list(dict.fromkeys([*config.playbooks, *broken, *builtin_ids()]))


def find_playbook(name: StrPath | Playbook, config: Config | None = None) -> Source:
    """Load a playbook by its id, or else by its path. Raises ``ValidationError``."""
    config = config or Config()
    if isinstance(name, Playbook):
        return Source(name)
    if isinstance(name, str) and name in playbook_ids(config):
        return find_by_id(name, config)
    path = Path(name)
    if path.suffix in _SUFFIXES or os.sep in os.fspath(name) or os.path.lexists(path):
        return _read(path)
    files = [str(it) for it in Path().glob("*.y*ml")]
    same = [it for it in files if Path(it).stem == name]
    hint = did_you_mean(same[0] if same else str(name), [*playbook_ids(config), *files])
    raise ValidationError([Fault((), f"{str(name)!r} is no file and no playbook's id", hint)])


def find_by_id(playbook_id: str, config: Config, caller: Source | None = None) -> Source:
    """Take the config's ``from``, else ``<id>.yaml`` beside the caller, else the built-in."""
    for part in ((), ("playbooks",), ("playbooks", playbook_id)):
        if part in config.left_out:  # It may have said where the playbook is.
            raise ValidationError(config.left_out[part])
    block = config.playbooks.get(playbook_id)
    if block and block.from_ is not None:
        return _configured(playbook_id, block.from_, config)
    known = {name: BUILTINS / f"{name}.yaml" for name in builtin_ids()} | beside(caller)
    if playbook_id not in known:
        hint = did_you_mean(playbook_id, [*config.playbooks, *known])
        fix = f"put {playbook_id}.yaml beside its caller, or set playbooks.{playbook_id}.from"
        if playbook_id.endswith(_SUFFIXES):
            fix = "name it by its id, not by its file"
        message = f"there is no playbook {playbook_id!r}; {fix}"
        raise ValidationError([Fault((), message, None if block else hint)])
    source = _read(known[playbook_id])
    if source.playbook.id != playbook_id:
        message = f"is {source.playbook.id!r}, but the file is called as {playbook_id!r}"
        raise ValidationError([Fault(("id",), message, "make them equal", str(source.path))])
    return source


def beside(caller: Source | None) -> dict[str, Path]:
    """The files in the caller's folder that may be playbooks, by the id that they would have."""
    if caller is None or caller.path is None:
        return {}
    folder = caller.path.parent
    return {path.stem: path for end in _SUFFIXES[::-1] for path in folder.glob(f"*{end}")}


def likely_beside(caller: Source) -> list[str]:
    """Those of `beside` that are worth parsing: a lock file would take many seconds."""
    likely = []
    for name, path in beside(caller).items():
        with contextlib.suppress(ValidationError):
            if path.is_file() and _STATES_KEY.search(read_text(path)):
                likely.append(name)
    return likely


def configured_path(playbook_id: str, origin: str, config: Config) -> Path | None:
    """The file that a block's ``from`` names, or ``None`` if it names a Python object."""
    name = match[1] if (match := _REGISTRY.fullmatch(origin)) else origin
    if name in builtin_ids():
        return BUILTINS / f"{name}.yaml"
    if _IMPORT.fullmatch(origin):
        return None
    written_in = config.document.place(("playbooks", playbook_id, "from")).file
    return Path(written_in or ".").parent / os.path.expanduser(origin)  # noqa: PTH111 (no raise)


def locate(fault: Fault, source: Source) -> Fault:
    """Give a fault in a playbook its file and line, or else the playbook's id."""
    if source.path is None:
        return fault.under(source.playbook.id)
    document = read_yaml(source.path)
    return document.locate(in_prompt_file(fault, document))


def import_playbook(reference: str) -> Source:
    try:
        playbook = pkgutil.resolve_name(reference)
    except Exception as error:
        message = f"cannot import {reference}: {with_type(error)}"
        raise ValidationError([Fault((), message, "install it, or set PYTHONPATH")]) from error
    if not isinstance(playbook, Playbook):
        message = f"{reference} is a {type(playbook).__name__}, not a Playbook"
        raise ValidationError([Fault((), message)])
    return Source(playbook, reference=reference)


def _configured(playbook_id: str, origin: str, config: Config) -> Source:
    at = ("playbooks", playbook_id, "from")
    path = configured_path(playbook_id, origin, config)
    if path is not None and not os.path.lexists(path):
        hint = f"name a file, a module:name, or one of {', '.join(builtin_ids())}"
        raise config.document.error([Fault(at, f"there is no file {path}", hint)])
    try:
        source = _read(path) if path else import_playbook(origin)
    except ValidationError as error:
        faults = [fault if fault.file else fault.under(*at) for fault in error.faults]
        raise config.document.error(faults) from None
    if (actual := source.playbook.id) != playbook_id:
        fault = Fault(at[:2], f"holds the playbook {actual!r}", f"rename the key to {actual}")
        raise config.document.error([fault])
    return source


def _read(path: Path) -> Source:
    whole = Path(os.path.realpath(path))
    return Source(_builtin(whole) if whole.parent == BUILTINS else load(path), whole)


_builtin = functools.cache(load)
