"""Checkpoints to store, and other processes that use a store."""

import json
import subprocess
import sys
import textwrap

import pytest

from playcall.ports.ports import Checkpoint
from playcall.ports.values import Identity
from tests.support.docs import ROOT

only_sqlite = pytest.mark.parametrize("address", ["path"], ids=["sqlite"], indirect=True)


def checkpoint(who, entries=(), *numbers, status="running"):
    identity = Identity(who, "fix") if isinstance(who, str) else who
    events = [json.dumps({"n": number}).encode() for number in numbers]
    return Checkpoint(identity, status, dict(entries), events)


def child(session_id, root_id):
    return Identity(session_id, "review", root_id, root_id, "call-1", 1)


def numbers(events):
    return [event["n"] for event in events]


def ids(sessions):
    return [session.session_id for session in sessions]


def start_user(address, body, *arguments):
    """Run ``body`` in a process of its own, with the store at ``address`` open as ``store``."""
    program = (
        "import os, sys, trio\n"
        "from playcall.snapshot.opening import open_store\n"
        "from playcall.snapshot.store import *\n"
        "from playcall.ports.errors import StoreError\n"
        "from tests.store.sessions import *\n"
        "async def main():\n"
        "  async with open_store(sys.argv[1]) as store:\n"
        f"{textwrap.indent(textwrap.dedent(body), '    ')}\n"
        "trio.run(main)"
    )
    argv = [sys.executable, "-u", "-W", "error", "-c", program, address, *arguments]
    return subprocess.Popen(
        argv, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )
