"""The real agents at work in a lab's sandbox, against the fake model."""

import json
import ssl
import subprocess

import pytest

from tests.harness.labs import environment, run_one, shell, write_lab
from tests.harness.test_actors import MARKER
from tests.support import fake_model
from tests.support.fake_model import FakeModel, Text
from tests.support.real_agents import PLAYCALL, agent_block, repository, shell_call
from tests.support.sandboxes import unprivileged

REPO = {"source": "workspace", "path": "repo"}
REVIEWED = """\
{schema: 1, id: p, description: d, roles: [a, b], input: task, adjudicate: marker, start: code,
 states: {code: {role: a, prompt: "{{ task }}", changes: commit, next: review},
          review: {role: b, prompt: Review., changes: none, next: again},
          again: {role: a, prompt: More., changes: none, next: z}, z: {final: success}}}
"""


def reviewed(tmp_path, coder, reviewer):
    lab = tmp_path / "lab"
    (lab / "repo").mkdir(parents=True)
    (lab / "repo/.gitignore").write_text("__pycache__\n.pytest_cache\n")
    (lab / "repo/test_it.py").write_text("def test(tmp_path): (tmp_path / 'a').touch()\n")
    repository(lab / "repo")
    (lab / "play.yaml").write_text(REVIEWED)
    (lab / "team.yaml").write_text(json.dumps({"players": {"a": coder, "b": reviewer}}))
    return {"type": "playbook", "playbook": "play.yaml", "config": "team.yaml"}


@pytest.mark.parametrize("pair", ["claude codex", "codex gemini", "gemini claude"])
async def test_a_coder_commits_and_a_reviewer_runs_the_tests_unasked(tmp_path, fake, pair):
    coder, reviewer = pair.split()
    actor = reviewed(tmp_path, *(agent_block(it, fake, tmp_path) for it in (coder, reviewer)))
    fake.script += [
        shell_call(coder, "touch made && git add -A && git commit -m Made"),
        Text(f"Remember the heron.\n{MARKER}"),
        shell_call(reviewer, "python3 -m pytest -q"),
        *[Text(MARKER)] * 2,
    ]
    row, _ = await run_one(tmp_path, actor, subject=REPO, scenario={"check": "test -e made"})
    assert (row.verdict, row.declined, row.refused_hosts) == ("pass", (), ()), row.reason
    assert "1 passed" in json.dumps(fake.model_requests[3].body)
    assert "Remember the heron" in json.dumps(fake.model_requests[4].body)


@pytest.mark.parametrize("adapter", ["claude", "codex"])
async def test_an_agent_that_is_denied_the_network_gets_none_in_an_open_lab(
    tmp_path, fake, adapter
):
    agent = agent_block(adapter, fake, tmp_path, permissions={"networkAccess": "deny"})
    connect = f"import socket; socket.create_connection({fake._server.server_address})"
    fake.script += [shell_call(adapter, f'python3 -c "{connect}" && touch reached'), Text("Done.")]
    keys = {"scenario": {"check": "test ! -e reached"}, "policies": {"network": "open"}}
    row, _ = await run_one(tmp_path, {"type": "agent", "agent": agent}, **keys)
    assert row.verdict == "pass", row.reason


async def test_gits_checks_see_the_sandbox_and_start_nothing_outside(tmp_path):
    planted = f"git config filter.a.clean 'touch {tmp_path}/outside; cat'"
    coder = shell(
        f"{planted}; echo '* filter=a' > .gitattributes; touch test_it.py; echo '{MARKER}'"
    )
    actor = reviewed(tmp_path, coder["agent"], coder["agent"])
    row, _ = await run_one(tmp_path, actor, subject=REPO)
    assert (row.verdict, ".gitattributes" in row.reason) == ("fail", True), row.reason
    assert not (tmp_path / "outside").exists()


class Tunnel(fake_model._Handler):
    """The user's proxy, which itself answers as the model does, over TLS."""

    def do_CONNECT(self):
        self.server.tunnels.add(self.path)
        self.send_response(200)
        self.end_headers()
        self.request = self.server.tls.wrap_socket(self.request, server_side=True)
        self.setup()
        self.close_connection = False

    def finish(self):
        super().finish()
        self.request.close()


def certify(folder):
    """Return the certificate of a new authority, and a context that it vouches for."""
    new = "openssl req -x509 -newkey rsa:2048 -nodes -days 2"
    subprocess.run(
        f"{new} -subj /CN=ca -keyout ca.key -out ca.pem && "
        f"{new} -subj /CN=model.test -keyout key.pem -out own.pem -CA ca.pem -CAkey ca.key "
        "-addext subjectAltName=DNS:model.test -addext basicConstraints=CA:FALSE",
        shell=True,
        cwd=folder,
        check=True,
        capture_output=True,
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "own.pem", folder / "key.pem")
    return folder / "ca.pem", context


@pytest.mark.parametrize("adapter", ["claude", "codex", "gemini", "opencode"])
async def test_an_agent_reaches_a_distant_model_over_tls(tmp_path, monkeypatch, adapter):
    class Distant:
        url = "https://model.test"

    monkeypatch.setattr(fake_model, "_Handler", Tunnel)
    with FakeModel(default=Text("From afar.")) as fake:
        authority, fake._server.tls = certify(tmp_path)
        fake._server.tunnels = set()
        monkeypatch.setenv("https_proxy", fake.url)
        for name in "SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS":
            monkeypatch.setenv(name, str(authority))
        actor = {"type": "agent", "agent": agent_block(adapter, Distant, tmp_path)}
        row, _ = await run_one(tmp_path, actor)
    assert (row.verdict, fake._server.tunnels) == ("pass", {"model.test:443"}), row.reason


def test_a_user_without_root_runs_a_lab(tmp_path):
    (tmp_path / "lab/repo").mkdir(parents=True)
    (tmp_path / "lab/repo/a").write_text("old")
    actor = shell("echo new > a; mkdir shut ~/shut /tmp/shut; chmod 0 shut ~/shut /tmp/shut; id")
    lab = write_lab(tmp_path / "lab", actor, subject=REPO, scenario={"check": "grep new a"})
    env = environment(tmp_path)
    command = [*unprivileged(tmp_path), PLAYCALL, "eval", lab]
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert list((tmp_path / "tmp").iterdir()) == []
