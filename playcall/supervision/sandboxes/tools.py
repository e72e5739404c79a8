"""Finds the folders and settings that the machine's tools need, outside its system folders.

The search path often leads into the home folder, beside keys such as ``~/.cargo/credentials.toml``.
So only what looks like part of an installation is taken, never all that lies around a program.
"""

import contextlib
import os
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path

SYSTEM = tuple(
    Path("/", name)
    for name in ("usr", "bin", "sbin", "lib", "lib32", "lib64", "etc", "opt", "nix/store")
)
CERTIFICATES = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS"),
    *("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "CODEX_CA_CERTIFICATE"),
)

_SYSTEM_PREFIXES = tuple(f"{folder}/" for folder in SYSTEM)
_SETTINGS = re.compile(
    r"PATH|LANG|LANGUAGE|LC_\w+|TZ|SHELL|LD_LIBRARY_PATH"
    r"|(?:PYENV|RBENV|NODENV|ASDF_\w+|MISE_\w+)_VERSION|RUSTUP_TOOLCHAIN"
)
# Variables that name a tool's files, with the place under the home folder that it looks in
# otherwise. A sandbox has another home, so it must be told.
_LOCATIONS = {
    "RUSTUP_HOME": ".rustup",
    "ASDF_DATA_DIR": ".asdf",
    "MISE_DATA_DIR": ".local/share/mise",
    "VOLTA_HOME": ".volta",
    **dict.fromkeys(("VIRTUAL_ENV", "CONDA_PREFIX", "PYENV_ROOT", "JAVA_HOME", "GOROOT"), ""),
    **dict.fromkeys(CERTIFICATES, ""),
}
_PYTHON = re.compile(r"(?:python|pypy)[\d.]*t?")
_PROGRAM_FOLDERS = ("bin", "sbin", "shims", "condabin")
_PARTS = ("bin", "lib", "lib64", "libexec", "include", "pyvenv.cfg")
# A folder with one of these is all one installation: of Python, conda, Node.js, Ruby, a JDK, Go,
# Homebrew, or a version manager.
_SIGNS = (
    *("pyvenv.cfg", "lib/python3*", "conda-meta", "lib/node_modules", "lib/ruby", "lib/modules"),
    *("pkg/tool", "Cellar", "shims"),
)


def tool_settings(env: Mapping[str, str]) -> dict[str, str]:
    """The variables of ``env`` that tools need in order to run. None of them holds a key."""
    home = Path.home()
    usual = {name: home / place for name, place in _LOCATIONS.items() if place}
    settings = {name: str(path) for name, path in usual.items() if path.is_dir()}
    if any(home.glob(".local/lib/python3*")):
        settings["PYTHONUSERBASE"] = str(home / ".local")
    return settings | {
        name: value
        for name, value in env.items()
        if name in _LOCATIONS or _SETTINGS.fullmatch(name)
    }


def tool_paths(settings: Mapping[str, str], programs: Iterable[Path] = ()) -> set[Path]:
    """What must be readable for this Python, these programs and those on the search path."""
    finder = _Finder()
    finder.paths.update(_absolute(settings.get(name, "") for name in _LOCATIONS))
    finder.paths.update(_absolute(settings.get("LD_LIBRARY_PATH", "").split(os.pathsep)))
    for program in sys.executable, *map(str, programs):
        finder.add_program(program)
    for folder in _absolute(settings.get("PATH", "").split(os.pathsep)):
        finder.add_folder(folder)
        is_system = _in_system(os.path.realpath(folder))
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if not is_system or (entry.is_symlink() and "/" in os.readlink(entry)):  # noqa: PTH115
                    finder.add_program(entry.path)
    return finder.paths


def project_tool_paths(projects: Collection[Path]) -> set[Path]:
    """What the projects' own environments need from outside them, activated or not.

    uv, pyenv and conda keep the Python of a ``.venv`` under the home folder. A project may be a
    stranger's, so a link of its own opens only what is an installation.
    """

    def is_outside(path: Path) -> bool:
        return not any(it in projects for it in (path, *path.parents))

    finder = _Finder()
    for project in projects:
        for config in (*project.glob("*/pyvenv.cfg"), *project.glob("*/*/pyvenv.cfg")):
            venv, python = (Path(os.path.realpath(config.parent / it)) for it in ("", "bin/python"))
            if is_outside(venv):
                finder.add_folder(venv / "bin")
            if is_outside(python) and _PYTHON.fullmatch(python.name):
                finder.add_program(str(python))
                with contextlib.suppress(OSError):  # Python goes by this name, which may be a link.
                    home = re.search(rb"(?m)^home *= *(/.*?)\s*$", config.read_bytes())
                    named = Path(os.fsdecode(home[1])) if home else python.parent
                    if is_outside(named) and named.samefile(python.parent):
                        finder.add_program(str(named / python.name))
        modules = Path(os.path.realpath(project / "node_modules"))
        if is_outside(modules) and modules.name == "node_modules":
            finder.add_folder(modules)
    return finder.paths


class _Finder:
    def __init__(self) -> None:
        self.paths: set[Path] = set()
        self._seen: set[Path | str] = set()

    def add_program(self, program: str) -> None:
        if program in self._seen or not os.path.isfile(program):  # noqa: PTH113 (Path may raise)
            return
        self._seen.add(program)
        real = os.path.realpath(program)
        for path in (Path(it) for it in (program, real) if not _in_system(it)):
            if path.parent.name in _PROGRAM_FOLDERS or "node_modules" in path.parts:
                self.add_folder(path.parent)
            if path.parent not in self.paths:
                self.paths.add(path)
        if not _in_system(real):
            self.paths.update([Path(program)] if real != program else [])  # For the links between.
            self.add_program(_interpreter(Path(real)))

    def add_folder(self, folder: Path) -> None:
        self.paths.add(folder)
        if folder in self._seen or _in_system(os.path.realpath(folder)):
            return
        self._seen.add(folder)
        if "node_modules" in folder.parts:
            self.paths.add(Path(*folder.parts[: folder.parts.index("node_modules") + 1]))
        elif folder.name in _PROGRAM_FOLDERS:
            prefix = folder.parent
            self.paths.update(prefix / part for part in _PARTS)
            if prefix.name != ".local" and any(any(prefix.glob(sign)) for sign in _SIGNS):
                self.paths.add(prefix)
            self.add_program(f"{folder}/python")  # A virtual environment links to its Python.


def _absolute(names: Iterable[str]) -> Iterator[Path]:
    return (Path(name) for name in names if name.startswith("/"))


def _in_system(path: str) -> bool:
    return f"{path}/".startswith(_SYSTEM_PREFIXES)


def _interpreter(script: Path) -> str:
    with contextlib.suppress(OSError), script.open("rb") as file:
        if line := re.match(rb"#! *(/[^\s\0]+)", file.read(256)):
            return os.fsdecode(line[1])
    return ""
