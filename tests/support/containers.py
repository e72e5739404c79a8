"""Real Podman, with storage of its own and one small image that is made of this machine's files."""

import os
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

from playcall.harness.workspaces.containers import DEFAULT_IMAGE
from playcall.supervision.sandboxes.containers import relay
from tests.support.docs import ROOT

BASE = "stand-in:1"
PREFIX = ROOT / ".tools/podman"

_PROGRAMS = """sh bash cat chmod chown cp cut dirname env git grep head id ln ls mkdir mktemp mv
nohup rm sed seq sleep sort stat tail touch tr uname wc xargs"""
_LIBRARIES = ("librt.so.1", "libpthread.so.0", "libdl.so.2", "libm.so.6")
# What the relay and the tests' own programs use. A container is a full copy of its image.
_MODULES = """contextlib encodings.idna encodings.utf_8 itertools os queue runpy site socket struct
threading"""
_LIST_MODULES = (
    f"import sys, {', '.join(_MODULES.split())}\n"
    "print(sys.executable, *{getattr(it, '__file__', '') for it in sys.modules.values()})"
)
_SETTINGS = """\
[containers]
netns = "none"
default_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]
default_sysctls = []
log_driver = "k8s-file"
[engine]
cgroup_manager = "cgroupfs"
events_logger = "none"
lock_type = "file"
tmp_dir = "{folder}/tmp"
"""


class Podman:
    def __init__(self, folder):
        self.folder, self.program = folder, folder / "podman"
        search = os.pathsep.join([str(PREFIX / "bin"), os.environ["PATH"]])
        real = shutil.which("podman", path=search)
        assert real, "`make test` installs Podman"
        (settings := folder / ".config/containers").mkdir(parents=True)
        # Podman would prefer a crun of the machine's, which may be too old for it.
        runtime = f'runtime = "{runc}"' if (runc := PREFIX / "bin/runc").exists() else ""
        (settings / "containers.conf").write_text(_SETTINGS.format(folder=folder) + runtime)
        (settings / "policy.json").write_text('{"default": [{"type": "insecureAcceptAnything"}]}')
        (settings / "registries.conf").write_text("")  # So that no name leads to a registry.
        self.program.write_text(
            f'#!/bin/sh\necho "$2" >>"{folder}/commands"\n'
            '[ "$2" != build ] || { shift 2; set -- build --network=none "$@"; }\n'
            f'export HOME="{folder}" XDG_CONFIG_HOME="{folder}/.config" PATH="{search}"\n'
            f'export CONTAINERS_CONF_OVERRIDE="{settings}/containers.conf"\n'
            f'export CONTAINERS_REGISTRIES_CONF="{settings}/registries.conf"\n'
            f'exec "{real}" --storage-driver vfs --root "{folder}/root" '
            f'--runroot "{folder}/run" "$@"\n'
        )
        self.program.chmod(0o755)
        self.run("import", "--quiet", "--change=ENV PATH=/usr/bin:/bin", _archive(folder), BASE)
        self.tag(relay.IMAGE, DEFAULT_IMAGE)

    def run(self, *arguments):
        return subprocess.check_output([self.program, "--log-level=error", *arguments], text=True)

    def tag(self, *names):
        self.run("tag", BASE, *names)

    def containers(self):
        return self.run("ps", "--all", "--quiet").split()

    def count(self, command):
        """How often it has been given a command, such as `build`."""
        return (self.folder / "commands").read_text().split().count(command)

    def close(self):
        self.run("rm", "--all", "--force", "--time=0")
        shutil.rmtree(self.folder, ignore_errors=True)


def _archive(folder):
    programs = {f"usr/bin/{it}": shutil.which(it, path=os.defpath) for it in _PROGRAMS.split()}
    python = shutil.which("python3", path=os.defpath) or sys._base_executable
    python, *modules = subprocess.check_output([python, "-ISc", _LIST_MODULES], text=True).split()
    binaries = [*programs.values(), python, *(it for it in modules if it.endswith(".so"))]
    linked = subprocess.run(["ldd", *binaries], capture_output=True, text=True).stdout
    libraries = set(re.findall(r"(/\S+) \(0x", linked))
    (libc,) = (Path(it).parent for it in libraries if it.endswith("/libc.so.6"))
    libraries |= {str(libc / name) for name in _LIBRARIES}
    (passwd := folder / "passwd").write_text(
        "root:x:0:0::/root:/bin/bash\nguest:x:1000:1000::/tmp:/bin/bash\n"
    )
    files = programs | {it[1:]: it for it in (*libraries, *modules, python)}
    with tarfile.open(folder / "image.tar", "w", dereference=True) as archive:
        for name in "tmp", "root":
            archive.addfile(_entry(name, type=tarfile.DIRTYPE, mode=0o1777))
        archive.addfile(_entry("bin", type=tarfile.SYMTYPE, linkname="usr/bin"))
        if "usr/bin/python3" not in files:
            archive.addfile(_entry("usr/bin/python3", type=tarfile.SYMTYPE, linkname=python))
        for name, path in (files | {"etc/passwd": passwd}).items():
            archive.add(path, name, filter=lambda it: it.replace(uid=0, gid=0, deep=False))
    return folder / "image.tar"


def _entry(name, **fields):
    entry = tarfile.TarInfo(name)
    for key, value in fields.items():
        setattr(entry, key, value)
    return entry
