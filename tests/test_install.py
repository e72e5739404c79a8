"""playcall as a user installs it: outside the checkout, with no extras and no pinned versions."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.docs import ROOT
from tests.support.real_agents import clean_env

APPROVAL = 'Fine.\nFSM-RESULT: {"guard": "noFindings"}'


def call(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def pythons():
    """The interpreters here that playcall supports, oldest first."""
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    found = {}
    for folder in [*map(Path, os.get_exec_path()), *pyenv.glob("versions/*/bin")]:
        for python in folder.glob("python3.[1-9][0-9]"):
            if (
                subprocess.run([python, "-c", "import ensurepip"], capture_output=True).returncode
                == 0
            ):
                found.setdefault(int(python.suffix[1:]), python)
    found[sys.version_info.minor] = Path(sys.executable)
    return [found[minor] for minor in sorted(found) if minor >= 11]


def wheel(folder):
    call(sys.executable, "-m", "build", "--outdir", folder / "dist", ROOT)
    return next((folder / "dist").glob("*.whl"))


def git_url(folder):
    return f"git+{ROOT.as_uri()}"


@pytest.mark.online
@pytest.mark.parametrize("source", [wheel, git_url])
@pytest.mark.parametrize("which", [0, -1], ids=["oldest", "newest"])
def test_an_installed_copy_runs_the_demo_and_a_built_in_and_explains_extras(
    source, which, tmp_path
):
    call(pythons()[which], "-m", "venv", tmp_path / "venv")
    python, playcall = tmp_path / "venv/bin/python", tmp_path / "venv/bin/playcall"
    call(python, "-m", "pip", "install", "--quiet", "--no-compile", source(tmp_path))
    here = {"cwd": tmp_path, "env": clean_env(tmp_path) | {"TMPDIR": str(tmp_path)}}

    assert "the change is approved" in call(playcall, "demo", **here)

    agent = {"adapter": "scripted", "replies": [APPROVAL]}
    config = {"captain": agent, "players": {"coder": agent, "reviewer": agent}}
    (tmp_path / "team.yaml").write_text(json.dumps(config))
    call("git", "init", **here)
    result = call(playcall, "run", "review", "All of it", "--config", "team.yaml", "--json", **here)
    assert json.loads(result)["output"]["noUnsettledFindings"]

    for extra, command in {
        "ray": [playcall, "eval", ROOT / "examples/lab/lab.yaml", "--out", "a", "--ray", "local"],
        "browser": [playcall, "eval", ROOT / "examples/signup/scripted.yaml", "--out", "b"],
        "postgres": [playcall, "sessions", "--store", "postgresql:///none?host=/nowhere"],
        "web": [playcall, "serve"],
        "otel": [python, "-c", "import playcall.otel"],
    }.items():
        refused = subprocess.run(command, capture_output=True, text=True, **here)
        assert refused.returncode == 1
        assert "pip install" in refused.stderr
        assert f"[{extra}]" in refused.stderr


def test_using_the_library_loads_no_cli_http_browser_or_ray_code():
    program = "import sys\nfrom playcall import *\nprint(*sys.modules)"
    loaded = set(call(sys.executable, "-c", program).split())
    assert "playcall.runtime.session" in loaded
    heavy = {"playcall.cli", "cyclopts", "rich", "prompt_toolkit", "httpx", "playwright", "ray"}
    assert not loaded & heavy
