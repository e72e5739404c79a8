"""The installed command, in a home of its own and with no agent on its search path."""

import json
import shlex
import subprocess
from pathlib import Path

import attrs
import pytest

from tests.support.real_agents import PLAYCALL, agent_block, clean_env
from tests.support.terminal import Terminal


@attrs.frozen
class Done:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@attrs.define
class Cli:
    """Call it to run a command to its end in ``work``."""

    work: Path
    env: dict
    started: list = attrs.Factory(list)

    def __call__(self, *arguments, stdin="", program=(PLAYCALL,)):
        return self.finish(self.start(*arguments, program=program), stdin)

    def shell(self, line):
        return self(line, program=("sh", "-c"))

    def start(self, *arguments, program=(PLAYCALL,), **streams):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE) | streams
        command = [str(word) for word in (*program, *arguments)]
        process = subprocess.Popen(
            command, cwd=self.work, env=self.env, start_new_session=True, **pipes
        )
        self.started.append(process)
        return process

    def finish(self, process, stdin="", timeout=120):
        fed = stdin.encode() if isinstance(stdin, str) else stdin
        out, err = process.communicate(fed, timeout)
        done = Done(process.returncode, (out or b"").decode(), (err or b"").decode())
        print(done.err, done.out, f"[exit {done.code}]", sep="")
        assert not any(line.startswith("Traceback") for line in done.err.splitlines())
        return done

    def terminal(self, *arguments, **size):
        return Terminal([PLAYCALL, *arguments], env=self.env, cwd=self.work, **size)

    @property
    def config(self):
        return Path(self.env["XDG_CONFIG_HOME"], "playcall/config.yaml")

    @property
    def database(self):
        return Path(self.env["XDG_STATE_HOME"], "playcall/sessions.db")

    def configure(self, **config):
        self.config.parent.mkdir(parents=True, exist_ok=True)
        self.config.write_text(json.dumps(config))

    def playbook(self, name, states, **keys):
        """Write NAME.yaml. It starts in its first state, and has the final state ``done``."""
        states = {"done": {"final": "success", "description": "All done."}} | states
        start = next(name for name in states if name != "done")
        playbook = {"schema": 1, "id": name, "start": start, "states": states} | keys
        (self.work / f"{name}.yaml").write_text(json.dumps(playbook))
        return f"{name}.yaml"

    def install(self, name, script="exit 1"):
        """Put a stand-in program on the search path."""
        path = Path(self.env["PATH"], name)
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)

    def install_real(self, adapter, fake):
        """Put a real agent on the search path, talking to the fake model."""
        block = agent_block(adapter, fake, self.work.parent / adapter)
        settings = [f"{name}={value}" for name, value in block["env"].items()]
        self.install(adapter, f'exec env {shlex.join(settings + block["command"])} "$@"')

    def lines(self, name):
        path = self.work / name
        return path.read_text().splitlines() if path.exists() else []

    def trace(self, name="trace.jsonl"):
        return [json.loads(line) for line in (self.work / name).read_bytes().splitlines()]

    def only_session(self):
        [session] = self("sessions", "--json").json["sessions"]
        return session


@pytest.fixture
def cli(tmp_path):
    folder = tmp_path.resolve()
    (folder / "work").mkdir()
    cli = Cli(folder / "work", clean_env(folder) | {"TMPDIR": str(folder)})
    yield cli
    for process in cli.started:
        with process:
            process.kill()
