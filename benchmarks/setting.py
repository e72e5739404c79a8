"""What a run's figures depend on: the machine and the versions."""

import datetime
import gc
import importlib.metadata
import json
import os
import platform
import re
import shutil
import sqlite3
import subprocess
from pathlib import Path
from typing import Any

import psutil

from benchmarks.runner import PEERS, ROOT
from tests.support import postgres

_PEERS = (
    "apache-burr",
    "langgraph",
    "langgraph-checkpoint-sqlite",
    "langgraph-checkpoint-postgres",
    "dbos",
    "inspect-ai",
)


def describe(*, confined: bool, peers: bool = True, folder: Path = ROOT) -> dict[str, Any]:
    return {
        "format": 1,
        "date": datetime.date.today().isoformat(),
        "machine": {
            "system": f"{platform.system()} {platform.machine()}",
            "processor": _processor(),
            "cores": os.cpu_count(),
            "memory_gib": round(psutil.virtual_memory().total / 2**30),
            "file_system": _file_system(folder),
            "load": round(os.getloadavg()[0], 2),
            "loopback_only": confined,
            "gc_threshold": gc.get_threshold(),
        },
        "versions": _versions() | (_peer_versions() if peers else {}),
    }


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    found = info.exists() and re.search(r"model name\s*: (.*)", info.read_text())
    return found[1] if found else platform.processor() or "unknown processor"


def _file_system(folder: Path) -> str:
    above = [
        disk for disk in psutil.disk_partitions(True) if folder.is_relative_to(disk.mountpoint)
    ]
    return str(max(reversed(above), key=lambda disk: len(disk.mountpoint)).fstype)


def _versions() -> dict[str, str]:
    versions = {"Python": platform.python_version(), "SQLite": sqlite3.sqlite_version}
    return versions | {name: importlib.metadata.version(name) for name in ("playcall", "trio")}


def _peer_versions() -> dict[str, str]:
    versions = {}
    folders = [str(folder) for folder in PEERS.glob("lib/*/site-packages")]
    for name in _PEERS:
        for found in importlib.metadata.distributions(name=name, path=folders):
            versions[name] = found.version
    server = subprocess.check_output([postgres.program("postgres"), "--version"], text=True)
    versions["Postgres"] = server.split()[2]
    xstate = PEERS / "node_modules/xstate/package.json"
    if xstate.exists() and shutil.which("node"):
        versions["xstate"] = json.loads(xstate.read_text())["version"]
        versions["Node"] = subprocess.check_output(["node", "-v"], text=True).strip("v\n")
    return versions
