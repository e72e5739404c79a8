"""Small programs that use playcall, run as processes of their own."""

import subprocess
import sys
import textwrap

from playcall.ports.results import ScriptRequest

PRELUDE = """
import os, signal, sys, trio
from playcall.ports.errors import *
from playcall.ports.results import ScriptRequest
from playcall.supervision.process import *
from playcall.supervision.script import run_script

signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits SIG_IGN.

async def sh(command, **options):
    return await run_script(ScriptRequest("step", command, os.getcwd(), {}), **options)
"""

# Each of these appends its pid to ./pids once it is in place.
STUBBORN = """sh -c 'trap "" TERM; echo $$ >> pids; exec sleep 300'"""
_LEAVER = (
    f"{sys.executable} -S -c 'import os; os.%s; "
    """os.system("echo %%d >> pids" %% os.getpid()); os.execvp("sleep", ["sleep", "300"])'"""
)
OWN_SESSION = _LEAVER % "setsid()"
OWN_GROUP = _LEAVER % "setpgid(0, 0)"
DAEMON = f"({OWN_SESSION} &)"
AWAIT_PIDS = "until [ -s pids ]; do sleep 0.01; done"


def request(command, cwd, **env):
    return ScriptRequest("step", command, str(cwd), env)


def host_argv(body, *arguments):
    main = textwrap.indent(textwrap.dedent(body), "    ")
    program = f"{PRELUDE}\nasync def main():\n{main}\ntrio.run(main)"
    return [sys.executable, "-W", "error", "-c", program, *arguments]


def start_host(body, cwd, *arguments):
    return subprocess.Popen(
        host_argv(body, *arguments),
        cwd=cwd,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def run_host(body, cwd, *arguments):
    """Run a host to its end, which must be quiet and clean, and return what it printed."""
    with start_host(body, cwd, *arguments) as host:
        output, errors = host.communicate()
    assert (host.returncode, errors) == (0, "")
    return output
