"""From the real command to the page, the terminal and `verify`."""

import base64
import subprocess

import pytest

from playcall import harness
from tests.harness.labs import all_text, environment, playcall_eval, scripted, shell, write_lab
from tests.support.real_agents import PLAYCALL

VARIABLES = {"API_KEYS": "alphaone11,betatwo22", "ACCESS_TOKENS": "gammathree33"}
IN_BASE64 = base64.b64encode(b"sk-" + b"a1b2c3d4" * 4).decode()
SPILLS = {
    "betatwo22": "the second is betatwo22",
    "gammathree33": "ACCESS_TOKENS=gammathree33",
    "hunter2pw": "git clone https://user:hunter2pw@git.example.com/x.git",
    "zq81mfk20dkw92ma": "_authToken = zq81mfk20dkw92ma",
    IN_BASE64: IN_BASE64,
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("secrets")
    lost = shell(f"exec {folder}/tools/fixer", id="lost")
    write_lab(folder, scripted("\n".join(SPILLS.values()), id="spills"), lost)
    done = playcall_eval(folder, "lab.yaml", "--out", "out", env=environment(folder, **VARIABLES))
    return folder, done


def test_no_secret_reaches_the_page_or_the_terminal(run):
    folder, done = run
    page = (folder / "out/report.html").read_text()
    assert "the second is [REDACTED_SECRET]" in page
    shown = all_text(folder / "out") + done.stdout + done.stderr
    assert [secret for secret in SPILLS if secret in shown] == []
    assert harness.verify_run(folder / "out").share_safety.status == "share_ready"


def test_an_errors_path_is_shown_to_the_user_and_not_stored(run):
    folder, done = run
    assert done.stderr.count(f"{folder}/tools/fixer") == 1
    assert str(folder) not in all_text(folder / "out")


def test_verify_finds_each_secret_that_got_past_redaction(run, tmp_path):
    for spill in SPILLS.values():
        with (run[0] / "out/report.html").open("r+") as page:
            length = len(page.read().encode())
            page.write(f"\n{spill}\n")
            page.flush()
            env = environment(tmp_path, **VARIABLES)
            done = subprocess.run(
                [PLAYCALL, "verify", run[0] / "out"], env=env, capture_output=True
            )
            page.truncate(length)
        assert (done.returncode, b"report.html" in done.stdout) == (2, True), spill
