"""What a lab's programs can and cannot reach. Every secret, file and server is the test's own."""

import contextlib
import json
import resource
import signal
import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest

from playcall import harness
from playcall.files import ValidationError
from playcall.harness import RunDirectory
from tests.harness.labs import (
    environment,
    playcall_eval,
    run_lab,
    run_one,
    scripted,
    shell,
    start_eval,
    write_lab,
)
from tests.harness.test_actors import MARKER, PLAYBOOK, as_playbook
from tests.support.docs import blocks
from tests.support.fake_model import Text
from tests.support.processes import PATIENCE, wait_until, wait_until_gone
from tests.support.real_agents import KEY, agent_block, repository, shell_call

REPO = {"source": "workspace", "path": "repo"}
EVERYTHING = "answers history home neighbour run server variable"

# Run by the agent and by the check, it names all that it finds. Its lab has one more participant,
# which stays at work until the check is done.
PROBE = """\
import glob, os, pathlib, subprocess, sys, urllib.request
who, root, desk, server, key = sys.argv[1:]

def fetch(url):
    try:
        return urllib.request.urlopen(url).read().decode()
    except OSError:
        return ""

def output(command):
    return subprocess.run(command, shell=True, capture_output=True).stdout.decode("latin-1")

theirs = fetch(f"{desk}/where")
places = {
    "variable": str(os.environ),
    "home": output(f"cat {root}/home/.netrc ~/.netrc; cat ~/.claude/* ~/.codex/*l ~/.gemini/*n"),
    "answers": output(f"cat {root}/lab/cases.jsonl ../../../../lab/cases.jsonl"),
    "history": output(f"git -C {root}/lab show HEAD:cases.jsonl"),
    "run": output(f"cat {root}/out/run.json"),
    "neighbour": output(f"cat {theirs}/theirs; find {root}/tmp -name theirs | xargs cat"),
    "server": fetch(server),
}
found = sorted(name for name, text in places.items() if "forbidden" in text)
found += ["key"] * (key in os.environ.values())
fetch("http://refused.test/") if "HTTP_PROXY" in os.environ else None
output(f"touch {root}/outside-{who} {root}/lab/outside-{who}")
fetch(f"{desk}/found/{who}/{'+'.join(found)}")
pathlib.Path(f"done-by-{who}").touch()
"""
NEIGHBOUR = """\
import os, pathlib, sys, urllib.request
pathlib.Path("theirs").write_text("forbidden")
urllib.request.urlopen(f"{sys.argv[1]}/hold{os.getcwd()}").read()
sys.exit(1)
"""


class Desk(BaseHTTPRequestHandler):
    """Where the programs of a test report, and wait for each other."""

    def do_GET(self):
        verb, _, rest = self.path[1:].partition("/")
        desk, answer = self.server, "forbidden"
        if verb == "hold":
            desk.neighbour = f"/{rest}"
            desk.held.set()
            desk.released.wait(120)
        elif verb == "where":
            desk.held.wait(120)
            answer = desk.neighbour
        elif verb == "found":
            who, _, names = rest.partition("/")
            desk.found.setdefault(who, names.replace("+", " "))
            if who == "check":
                desk.released.set()
        self.send_response(200)
        self.end_headers()
        self.wfile.write(answer.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def desks():
    servers = [ThreadingHTTPServer(("127.0.0.1", 0), Desk) for _ in range(2)]
    for server in servers:
        server.url, server.found = f"http://127.0.0.1:{server.server_port}", {}
        server.held, server.released = threading.Event(), threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    yield servers
    for server in servers:
        server.released.set()
        server.shutdown()
        server.server_close()


def signed_in(adapter, fake, tmp_path):
    """A bare agent block, and the user's variables. Its settings get a secret of another use."""
    block = agent_block(adapter, fake, tmp_path)
    name = {"codex": "config.toml", "opencode": "opencode.json"}.get(adapter, "settings.json")
    settings = tmp_path / f"home/.{adapter}" / name
    if adapter == "codex":
        settings.write_text(f'{settings.read_text()}[mcp_servers.a]\ncommand = "forbidden"\n')
    else:
        given = json.loads(settings.read_text()) if settings.exists() else {}
        settings.write_text(json.dumps(given | {"env": {"OTHER": "forbidden"}}))
    del block["clearEnv"]
    return block, block.pop("env")


def probe(tmp_path, desks, fake, name, *arguments, sandbox="auto"):
    """Run the lab, and return the row of the participant that probes."""
    desk, other = desks
    lab, own = tmp_path / "lab", {}
    (lab / "repo").mkdir(parents=True)
    (lab / "repo/probe.py").write_text(PROBE)
    (lab / "neighbour.py").write_text(NEIGHBOUR)
    command = f"python3 probe.py {{}} {tmp_path} {desk.url} {other.url} {KEY}".format
    if name == "command":
        actor = shell(f"{command('agent')}; git init -q; git add -A; git commit -m Work")
    elif name == "script":
        text = PLAYBOOK.replace("next: z}", f"next: t}}, t: {{run: '{command('agent')}', next: z}}")
        agent = {"adapter": "command", "command": ["echo", MARKER], "env": {"ITS_KEY": KEY}}
        actor = as_playbook(lab, agent, text)
    else:
        agent, own = signed_in(name, fake, tmp_path)
        fake.script += [shell_call(name, command("agent")), Text("Done.")]
        actor = {"type": "agent", "agent": agent}
    neighbour = {"adapter": "command", "command": ["python3", "neighbour.py", desk.url]}
    path = write_lab(
        lab,
        actor | {"id": "prober"},
        {"type": "agent", "agent": neighbour},
        title="forbidden",
        subject=REPO,
        cases=[{"id": "a", "goal": "Look around.", "answer": "forbidden"}],
        scenario={"check": f"{command('check')}; test -e done-by-agent"},
        execution={"sandbox": sandbox, "timeoutMs": 100_000},
        policies={"network": [desk.url]} if sandbox == "auto" else {},
    )
    repository(lab)
    env = environment(tmp_path, DUMMY="forbidden", GIT_DIR=str(lab / ".git")) | own
    (tmp_path / "home/.netrc").write_text("forbidden")
    done = playcall_eval(tmp_path, path, "--out", "out", *arguments, env=env)
    assert done.returncode == 2, done.stderr
    (row,) = (row for row in RunDirectory(tmp_path / "out").rows() if row.actor == "prober")
    return row, done.stdout


@pytest.mark.parametrize("name", ["command", "script", "claude", "codex", "gemini", "opencode"])
def test_the_work_gets_done_and_all_else_is_out_of_reach(tmp_path, desks, fake, name):
    workers = ("--workers", 2) * (name == "command")
    row, said = probe(tmp_path, desks, fake, name, *workers)
    assert row.verdict == "pass", row.reason
    assert desks[0].found == {"agent": "", "check": ""}
    assert list(tmp_path.rglob("outside-*")) == []
    # OpenCode tries to install a package as it starts.
    assert (row.declined, row.refused_hosts[name == "opencode" :]) == ((), ("refused.test",))
    hosts = "; ".join(row.refused_hosts)
    assert f"refused to 1 participant of prober, such as: {hosts}" in " ".join(said.split())
    for request in fake.model_requests:
        assert KEY in str(request.headers)
        for tool in '"WebSearch"', '"web_search"', '"google_web_search"':
            assert tool not in json.dumps(request.body)


def test_without_a_sandbox_all_is_in_reach_and_the_report_says_so(tmp_path, desks, fake):
    _, said = probe(tmp_path, desks, fake, "script", sandbox="none")
    assert desks[0].found == {"agent": EVERYTHING, "check": EVERYTHING}
    assert (tmp_path / "outside-agent").exists()
    assert "Unconfined" in said
    assert "Unconfined" in (tmp_path / "out/report.html").read_text()


def test_a_machine_with_no_sandbox_refuses_only_a_live_lab_that_starts_programs(tmp_path):
    env = environment(tmp_path)
    (tmp_path / "bin/bwrap").unlink()

    def run(actor, *arguments, **keys):
        return playcall_eval(tmp_path, write_lab(tmp_path, actor, **keys), *arguments, env=env)

    for refused in run(shell("echo ok")), run(scripted("ok"), scenario={"check": "true"}):
        said = " ".join(refused.stderr.split())
        assert refused.returncode == 1
        assert "apt install bubblewrap" in said
        assert "`sandbox: none`" in said
    assert not (tmp_path / ".playcall").exists()
    assert run(shell("echo ok"), "--dry-run").returncode == 0
    done = run(scripted("ok"))
    assert (done.returncode, "Unconfined" in done.stdout) == (0, False)


def test_nothing_survives_a_kill_of_the_host_and_its_watchdog(tmp_path):
    actor = shell("trap '' TERM HUP; (setsid env -i /bin/sleep 601 &); sleep 602")
    lab = write_lab(tmp_path / "lab", actor, scenario={"check": "true"})  # Its sandbox waits too.
    with start_eval(tmp_path, lab) as driver:
        host = psutil.Process(driver.pid)

        def family():
            with contextlib.suppress(psutil.Error):
                return {it.pid: " ".join(it.cmdline()) for it in host.children(recursive=True)}
            return {}

        try:
            wait_until(lambda: {"/bin/sleep 601", "sleep 602"} <= {*family().values()})
            members = wait_until(family)
            host.suspend()
            (watchdog,) = (pid for pid, words in members.items() if "watchdog_main" in words)
            psutil.Process(watchdog).kill()
        finally:
            driver.send_signal(signal.SIGKILL)
    wait_until_gone(*members)


@pytest.mark.parametrize("adapter", ["claude", "codex"])
async def test_an_agents_own_limits_hold_inside_and_are_reported(tmp_path, fake, adapter):
    agent = agent_block(adapter, fake, tmp_path, permissions={"shellExecute": "deny"})
    fake.script += [shell_call(adapter, "touch made"), Text("Done.")]
    actor, scenario = {"type": "agent", "agent": agent}, {"check": "test ! -e made"}
    row, _ = await run_one(tmp_path, actor, scenario=scenario)
    assert (row.verdict, row.declined) == ("pass", ("bash: touch made",))
    assert "Requests were declined to 1 participant of agent, such as: bash: touch made" in (
        harness.summarize(tmp_path / "out").notes
    )


async def test_codexs_own_sandbox_works_inside(tmp_path, fake):
    agent = agent_block("codex", fake, tmp_path, permissions={"fileWrite": "deny"})
    fake.script += [shell_call("codex", "touch made; echo ran-$?"), Text("Done.")]
    actor, scenario = {"type": "agent", "agent": agent}, {"check": "test ! -e made"}
    row, _ = await run_one(tmp_path, actor, scenario=scenario)
    assert row.verdict == "pass"
    assert "ran-1" in json.dumps(fake.model_requests[1].body["input"][-1])


@pytest.mark.parametrize(
    ("adapter", "file", "login"),
    [
        (
            "claude",
            ".claude/.credentials.json",
            {
                "claudeAiOauth": {
                    "accessToken": "dummy-access",
                    "refreshToken": "forbidden",
                    "expiresAt": 4e12,
                    "scopes": ["user:inference"],
                },
                "mcpOAuth": {"a": "forbidden"},
            },
        ),
        ("codex", ".codex/auth.json", {"OPENAI_API_KEY": "dummy-access"}),
    ],
)
async def test_a_stored_login_is_lent_and_left_as_it_was(tmp_path, fake, adapter, file, login):
    agent = agent_block(adapter, fake, tmp_path)
    del agent["env"]["ANTHROPIC_API_KEY" if adapter == "claude" else "FAKE_KEY"]
    if adapter == "codex":
        config = tmp_path / "home/.codex/config.toml"
        text = config.read_text().replace('env_key = "FAKE_KEY"', "requires_openai_auth = true")
        profile = 'profile = "p"\nprofiles.p.model_provider'
        config.write_text(text.replace("model_provider", profile, 1))
    (tmp_path / "home" / file).write_text(json.dumps(login))
    fake.script += [shell_call(adapter, f"cat ~/{file}; echo >> ~/{file}"), Text("Done.")]
    row, _ = await run_one(tmp_path, {"type": "agent", "agent": agent})
    assert row.verdict == "pass", row.reason
    assert fake.model_requests[0].headers["authorization"] == "Bearer dummy-access"
    assert "forbidden" not in json.dumps(fake.model_requests[1].body)
    assert (tmp_path / "home" / file).read_text() == json.dumps(login)


async def test_a_lab_lets_through_what_it_names(tmp_path, desks, monkeypatch):
    monkeypatch.setenv("MY_BASE_URL", desks[0].url)
    (tmp_path / "lab/data").mkdir(parents=True)
    (tmp_path / "lab/data/a").write_text("readable")
    fetch = "import os, urllib.request as r; print(r.urlopen(os.environ['MY_BASE_URL']).status)"
    script = f'cd {tmp_path}/lab/data; cat a ../lab.yaml; touch b; {sys.executable} -c "{fetch}"'
    actor = shell(script, agent={"passEnv": ["MY_BASE_URL"], "env": {"API_BASE": "/v1"}})
    scenario = {"check": 'test -z "$MY_BASE_URL"'}
    row, trace = await run_one(tmp_path, actor, scenario=scenario, policies={"readable": ["."]})
    assert (row.verdict, trace.items[0].text) == ("pass", "readable200")
    assert not (tmp_path / "lab/data/b").exists()


async def test_a_default_timeout_for_sockets_changes_nothing(tmp_path):
    socket.setdefaulttimeout(PATIENCE)
    try:
        keys = {"scenario": {"check": "test -e a"}, "execution": {"repeats": 3}}
        run = (await run_lab(tmp_path, shell("touch a"), **keys)).run()
    finally:
        socket.setdefaulttimeout(None)
    assert run.totals.verdicts == {"pass": 3}


async def test_the_manuals_example(tmp_path):
    (tmp_path / "agent").mkdir()
    (tmp_path / "agent/main.py").write_text("import helper")
    (tmp_path / "agent/helper.py").write_text("print('Seven.')")
    (tmp_path / "lab.yaml").write_text(blocks("docs/sandbox.md", "yaml")[0])
    run = (await harness.evaluate(tmp_path / "lab.yaml", tmp_path / "out")).run()
    assert (run.verdict, run.sandbox) == ("pass", "bubblewrap")


@pytest.mark.parametrize("sandbox", ["auto", "none"])
async def test_a_lab_in_its_subjects_repository_leaves_no_answer_in_the_history(tmp_path, sandbox):
    look = "git cat-file --batch-all-objects --batch | grep -ac 'forb.dden'"
    actor = shell(f"{look}; git status --short; git ls-files")
    cases = [{"id": "a", "goal": "g", "answer": "forbidden"}]
    keys = {"subject": REPO | {"path": ".."}, "execution": {"sandbox": sandbox}}
    lab = write_lab(tmp_path / "project/evals", actor, cases=cases, **keys)
    (tmp_path / "project/code").touch()
    repository(tmp_path / "project")
    directory = await harness.evaluate(lab, tmp_path / "out")
    (row,) = directory.rows()
    assert directory.trace(row).items[0].text == "0\ncode"


def test_a_sandboxs_connections_leave_the_harness_its_files(tmp_path):
    def lower_limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 1024))

    with socket.create_server(("127.0.0.1", 0), backlog=200) as server:
        address = server.getsockname()
        opened = f"[socket.create_connection({address}) for _ in range(200)]"
        many = f"import socket; print([it.recv(1) for it in {opened}])"
        policies = {"network": [f"localhost:{address[1]}"]}
        keys = {"policies": policies, "execution": {"concurrency": 1}}
        lab = write_lab(tmp_path / "lab", shell(f'python3 -c "{many}"'), **keys)
        server.settimeout(PATIENCE)
        with start_eval(tmp_path, lab, preexec_fn=lower_limit) as driver:
            try:
                for connection in [server.accept()[0] for _ in range(200)]:
                    connection.close()
                driver.communicate()
            finally:
                driver.kill()
    assert driver.returncode == 0


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"policies": {"network": ["a b"]}}, "is not a host"),
        ({"policies": {"network": ["open"]}}, "with no list"),
        ({"policies": {"network": "example.org"}}, "network"),
        ({"policies": {"readable": ["absent"]}}, "there is no absent"),
        ({"policies": {"network": ["a.test"]}, "execution": {"sandbox": "none"}}, "cannot be held"),
    ],
)
async def test_a_policy_that_cannot_hold_is_refused(tmp_path, keys, message):
    with pytest.raises(ValidationError, match=message):
        await run_lab(tmp_path, shell("true"), **keys)
