"""Real sandboxes, through the interface that every kind has."""

import contextlib
import os
import socket
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import trio

from playcall.ports.errors import SpawnError
from playcall.ports.results import ScriptRequest
from playcall.supervision.confinement import confined
from playcall.supervision.process import open_process
from playcall.supervision.sandboxes.backend import Access, SandboxError
from playcall.supervision.sandboxes.bubblewrap import open_bubblewrap
from playcall.supervision.sandboxes.hosts import Host
from playcall.supervision.sandboxes.tools import tool_paths, tool_settings
from playcall.supervision.sandboxes.workspace import Workspace
from playcall.supervision.script import run_script
from tests.support.sandboxes import old_bubblewrap

FETCH = """\
import http.client, os, sys, urllib.parse
how, host = sys.argv[1:]
proxy = urllib.parse.urlsplit(os.environ.get("HTTPS_PROXY", "")).netloc
talk = http.client.HTTPConnection(host if how == "direct" else proxy)
if how == "tunnel":
    talk.set_tunnel(host)
try:
    talk.request("POST", f"http://{host}/a?b" if how == "plain" else "/a?b", "body")
    print(talk.getresponse().read().decode())
except OSError as error:
    print(error)
"""


def fill(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
        if text.startswith("#!"):
            (folder / name).chmod(0o755)


class Inside:
    def __init__(self, sandbox, workspace):
        self.sandbox, self.workspace = sandbox, workspace

    async def run(self, command, sandbox=None, **env):
        with confined(sandbox or self.sandbox):
            result = await run_script(ScriptRequest("s", command, str(self.workspace.path), env))
        return result.output.strip()

    async def fetch(self, how, host):
        return await self.run(f'"{sys.executable}" -c "$FETCH" {how} {host}', FETCH=FETCH)


@contextlib.asynccontextmanager
async def inside(tmp_path, *, hosts=(), hidden=(), alias=None, nests=False):
    folder, base = Path(tempfile.mkdtemp(dir=tmp_path)), tmp_path / "base"
    base.mkdir(exist_ok=True)
    (folder / "sandbox").mkdir()
    settings = tool_settings(os.environ)
    access = Access(
        readable=frozenset(tool_paths(settings)),
        hidden=frozenset(hidden),
        hosts=None if hosts is None else frozenset(map(Host.parse, hosts)),
        nests=nests,
        env=settings,
    )
    async with open_bubblewrap(folder) as backend:
        workspace = Workspace(
            base=base, folder=folder / "files", path=base, alias=alias, is_overlay=backend.overlays
        ).create()
        async with backend.open(workspace, access, folder / "sandbox") as sandbox:
            yield Inside(sandbox, workspace)


@pytest.fixture
def server():
    """A server on loopback that says what it was asked. Its ``host`` has the port."""

    class Echo(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"])).decode()
            self.send_response(200)
            self.end_headers()
            self.wfile.write(f"{self.path} {body}".encode())

        def do_CONNECT(self):
            self.server.tunnels.append((self.path, self.headers["Proxy-Authorization"]))
            self.send_response(200)
            self.end_headers()
            self.close_connection = False

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Echo) as served:
        served.host, served.tunnels = f"127.0.0.1:{served.server_port}", []
        threading.Thread(target=served.serve_forever, args=(0.05,), daemon=True).start()
        yield served
        served.shutdown()


@pytest.mark.parametrize("overlay", [True, False], ids=["overlay", "copy"])
async def test_a_workspace_tells_what_changed(tmp_path, monkeypatch, overlay):
    if not overlay:
        monkeypatch.setenv("PATH", f"{old_bubblewrap(tmp_path / 'old')}:{os.environ['PATH']}")
    names = "edit", "touch", "mode", "gone", "again/a", "again/b", "flat/a", "deep", "same/a"
    fill(tmp_path / "base", dict.fromkeys(names, "text"))
    async with inside(tmp_path) as box:
        said = await box.run(
            "printf TEXT > edit; touch -r touch edit; touch touch; chmod +x mode; rm gone; "
            "rm -r again flat deep; mkdir again deep; printf text > again/a; ln -s / flat; "
            "touch deep/a; mkfifo pipe; mkdir shut; touch shut/a; chmod 0 shut/a shut"
        )
    assert (said, box.workspace.is_overlay) == ("", overlay)
    assert list(box.workspace.changes()) == [
        ("again/b", "file", None),
        ("deep", "file", "folder"),
        ("deep/a", None, "file"),
        ("edit", "file", "file"),
        ("flat", "folder", "link"),
        ("flat/a", "file", None),
        ("gone", "file", None),
        ("mode", "file", "file"),
        ("pipe", None, "other"),
        ("shut", None, "folder"),
        ("shut/a", None, "file"),
    ]
    assert (tmp_path / "base/edit").read_text() == "text"


@pytest.mark.parametrize("nests", [False, True])
async def test_only_the_workspace_and_the_private_folders_can_be_written(tmp_path, nests):
    places = f". ~ /tmp / /usr /etc /sandbox {sys.prefix} /proc/sys/kernel"
    async with inside(tmp_path, nests=nests) as box:
        said = await box.run(f'for it in {places}; do test -w "$it" && echo "$it"; done')
        assert said.split() == [".", "/sandbox/home", "/tmp"]
        said = await box.run("find /proc/[a-z]* -type f -writable 2> /dev/null")
        assert said == ""
        assert await box.run(f"touch {tmp_path}/made && echo yes") == "yes"
    assert not (tmp_path / "made").exists()


async def test_a_workspace_may_lie_in_shared_memory():
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        async with inside(Path(folder)) as box:
            assert await box.run("touch a /dev/shm/own && ls") == "a"


async def test_nothing_of_ours_shows_through_proc_or_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("DUMMY_TOKEN", "dummy-value")
    fill(tmp_path, {"secret": "dummy-value"})
    async with inside(tmp_path) as box:
        said = await box.run(f"env; cat /proc/*/environ /proc/*/root{tmp_path}/secret")
    assert "HOME=/sandbox/home" in said
    assert "dummy-value" not in said


async def test_tools_work_without_the_keys_beside_them(tmp_path, home, monkeypatch):
    tool = "#!/bin/sh\ncat {}\n"
    fill(
        home,
        {
            ".cargo/bin/one": tool.format(home / ".rustup/data"),
            ".cargo/credentials.toml": "key",
            ".rustup/data": "1",
            ".local/share/tools/two/bin/two": tool.format(home / ".local/share/tools/two/data"),
            ".local/share/tools/two/data": "2",
            ".local/share/tools/two/pyvenv.cfg": "",
            ".local/share/keyring": "key",
            ".local/lib/python3.11/data": "3",
            ".local/bin/three": tool.format("$PYTHONUSERBASE/lib/python3.11/data"),
            "lab/bin/four": "#!/bin/sh\nprintf 4",
            "lab/bin/answers": "key",
            "lab/pyvenv.cfg": "",
            "lab/solution": "key",
            ".netrc": "key",
        },
    )
    (home / ".local/bin/two").symlink_to(home / ".local/share/tools/two/bin/two")
    folders = home / ".cargo/bin", home / ".local/bin", home / "lab/bin", home
    monkeypatch.setenv("PATH", ":".join(map(str, [*folders, os.environ["PATH"]])))
    monkeypatch.delenv("RUSTUP_HOME", raising=False)
    async with inside(tmp_path, hidden=[home, home / "lab", home / "lab/bin/answers"]) as box:
        assert await box.run("one; two; three; four") == "1234"
        assert await box.run(f"grep -rsx key {home}") == ""


async def test_programs_at_once_share_the_workspace_but_not_a_home(tmp_path):
    async with inside(tmp_path) as box, trio.open_nursery() as nursery:
        own = box.sandbox.with_home("agent", {".login/key": "mine"})
        script = "touch /tmp/here; until test -e go; do sleep 0.01; done; cat ~/.login/key > got"
        nursery.start_soon(lambda: box.run(script, own, KEY="mine"))
        said = await box.run(
            "until test -e /tmp/here; do sleep 0.01; done; "
            "cat ~/.login/key /proc/*/environ /proc/*/root/sandbox/home/.login/key; touch go"
        )
    assert "mine" not in said
    assert (box.workspace.folder / "got").read_text() == "mine"


async def test_killing_everything_hurts_neither_another_sandbox_nor_the_next_program(tmp_path):
    async with inside(tmp_path) as careless, inside(tmp_path) as other:
        serve = "setsid sh -c 'echo $$ > pid; exec sleep 600' > /dev/null 2>&1 &"
        await other.run(f"{serve} until test -s pid; do sleep 0.01; done")
        assert await careless.run("test $$ -lt 9 && kill -9 -1 1 2> /dev/null; echo on") == "on"
        assert await careless.run("echo next") == "next"
        assert await other.run("kill -0 $(cat pid) && echo alive") == "alive"


async def test_a_cancelled_program_gets_its_grace(tmp_path):
    async with inside(tmp_path) as box:
        async with trio.open_nursery() as nursery:
            script = "trap 'sleep 0.1; echo bye > last; exit' TERM; touch up; sleep 600 & wait"
            nursery.start_soon(box.run, script)
            await box.run("until test -e up; do sleep 0.01; done")
            nursery.cancel_scope.cancel()
        assert await box.run("cat last") == "bye"


async def test_a_program_that_is_out_of_sight_did_not_start(tmp_path):
    fill(tmp_path, {"outside": "#!/bin/sh\n"})
    async with inside(tmp_path) as box:
        with confined(box.sandbox), pytest.raises(SpawnError, match="outside in the sandbox"):
            async with open_process([f"{tmp_path}/outside"], cwd="/", env={}) as process:
                await process.wait()
        assert await box.run("echo 'bwrap: execvp'; exit 1") == "bwrap: execvp"


async def test_the_original_path_leads_to_the_workspace(tmp_path):
    fill(tmp_path, {"base/a": "copy", "original/a": "original"})
    async with inside(tmp_path, alias=tmp_path / "original") as box:
        assert await box.run(f"cat {tmp_path}/original/a") == "copy"


@pytest.mark.parametrize("how", ["direct", "plain", "tunnel"])
async def test_only_an_allowed_host_is_reached(tmp_path, server, how):
    async with inside(tmp_path, hosts=[server.host]) as box:
        assert await box.fetch(how, server.host) == "/a?b body"
        assert box.sandbox.refused_hosts == []
    async with inside(tmp_path, hosts=["*.allowed.test"]) as box:
        said = await box.fetch(how, server.host)
    assert ("Connection refused" if how == "direct" else f"not allow {server.host}") in said
    assert box.sandbox.refused_hosts == [server.host] * (how != "direct")


async def test_an_open_network_is_the_machines(tmp_path, server):
    async with inside(tmp_path, hosts=None) as box:
        assert await box.fetch("direct", server.host) == "/a?b body"


@pytest.mark.parametrize(("how", "port"), [("plain", 80), ("tunnel", 443)])
async def test_the_users_own_proxy_is_used(tmp_path, server, monkeypatch, how, port):
    for name in "http_proxy", "https_proxy":
        monkeypatch.setenv(name, f"http://me:p%40ss@{server.host}")
    async with inside(tmp_path, hosts=["*.allowed.test"]) as box:
        assert await box.fetch(how, f"a.allowed.test:{port}") == "/a?b body"
        for host in f"allowed.test:{port}", f"notallowed.test:{port}", "a.allowed.test:22":
            assert "does not allow" in await box.fetch(how, host)
        assert "p%40ss" not in await box.run("env")
    assert server.tunnels == [(f"a.allowed.test:{port}", "Basic bWU6cEBzcw==")]
    assert box.sandbox.refused_hosts == ["allowed.test", "notallowed.test", "a.allowed.test:22"]


async def test_a_host_that_is_down_and_a_garbled_request_break_nothing(tmp_path, server):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        down = f"127.0.0.1:{unused.getsockname()[1]}"
        async with inside(tmp_path, hosts=[down, server.host]) as box:
            assert "cannot reach" in await box.fetch("tunnel", down)
            for line in "nonsense", "GET / HTTP/1.0", "CONNECT [:1 HTTP/1.0":
                await box.run(f"printf '{line}\\r\\n\\r\\n' | socat - TCP:${{HTTP_PROXY#*//}}")
            assert await box.fetch("plain", server.host) == "/a?b body"


@pytest.mark.parametrize("text", ["", "*", "a b", "localhost", "a.test:port", "a.*.test"])
def test_what_is_no_host_is_refused(text):
    with pytest.raises(ValueError, match=r"is not a host|needs a port"):
        Host.parse(text)


@pytest.mark.parametrize(
    ("program", "message"),
    [(None, "apt install bubblewrap"), ("echo no namespaces >&2; exit 1", "no namespaces.*userns")],
)
async def test_a_machine_that_cannot_confine_says_why(tmp_path, monkeypatch, program, message):
    fill(tmp_path, {"bin/bwrap": f"#!/bin/sh\n{program}"} if program else {})
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    with pytest.raises(SandboxError, match=message):
        async with open_bubblewrap(tmp_path):
            pass
