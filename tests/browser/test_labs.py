"""Whole runs: the example, fifty at once, blurred frames and the actor contract."""

import json
import subprocess
import sys
import threading

import pytest
from PIL import Image

from playcall.harness import check_conformance, evaluate
from tests.browser.support import (
    EXAMPLE,
    PATIENCE_MS,
    SCRIPTED,
    Site,
    items,
    serving,
    stored_text,
    verified,
    write_lab,
)


def frame_sizes(run, trace):
    for step in items(trace, "ui_action"):
        with Image.open(run.path / step.screenshot_ref.path) as frame:
            yield frame.size


async def test_the_example_passes_on_desktop_and_mobile(app, tmp_path):
    text = (EXAMPLE / "scripted.yaml").read_text().replace("http://127.0.0.1:8765", app.url)
    patient = f"count: 2, options: {{stepTimeoutMs: {PATIENCE_MS}}}"
    (tmp_path / "lab.yaml").write_text(text.replace("count: 2", patient))
    (tmp_path / "scenarios").symlink_to(EXAMPLE / "scenarios")
    run = await evaluate(tmp_path / "lab.yaml", tmp_path / "out")

    desktop, mobile = (run.trace(row) for row in sorted(run.rows(), key=lambda row: row.trace_path))
    assert run.run().verdict == "pass"
    assert app.members == [{"name": "Test Gardener", "email": "synthetic.user@example.test"}] * 2
    assert list(frame_sizes(run, desktop)) == [(1440, 960)] * 4
    assert list(frame_sizes(run, mobile)) == [(780, 1688)] * 4
    stored = json.loads((run.path / next(run.rows()).trace_path).read_text())
    assert stored["tokenUsage"] == {"input": 0, "output": 0, "total": 0, "costUsd": 0}
    assert (stored["ids"], stored["persona"]["traitsApplied"]) == ({}, [])
    assert (stored["provider"], stored["redaction"]["screenshots"]) == ("browser-persona", "raw")
    assert "Test Gardener" not in stored_text(run.path)
    assert desktop.items[0].screenshot_ref.path in (run.path / "report.html").read_text()
    assert verified(run.path) == "local_only"


async def test_frames_that_are_blurred_at_capture_make_a_run_fit_to_share(app, tmp_path):
    lab = write_lab(tmp_path, app.url, SCRIPTED, policies={"redactScreenshots": True})
    run = await evaluate(lab, tmp_path / "out")
    trace = run.trace(next(run.rows()))
    assert list(frame_sizes(run, trace)) == [(96, 64)] * 4
    assert trace.redaction.screenshots == "blurred"
    assert verified(run.path) == "share_ready"


@pytest.mark.timeout(900)
async def test_fifty_participants_are_in_the_app_at_once(tmp_path):
    everyone = threading.Barrier(50, timeout=600)

    def meeting(headers):
        everyone.wait()
        return 200, {}, "<button onclick='this.innerText = `All here`'>Count</button>"

    steps = [
        {"action": "goto", "path": "/meet"},
        {"action": "click", "selector": "button", "expect": "All here"},
    ]
    with serving(Site({"/meet": meeting})) as site:
        execution = {"repeats": 50, "concurrency": 50, "timeoutMs": 800_000}
        lab = write_lab(tmp_path, site.url, SCRIPTED, steps=steps, execution=execution)
        run = await evaluate(lab, tmp_path / "out")
    assert [row.completion_reason for row in run.rows()] == ["goal_satisfied"] * 50


async def test_the_scripted_actor_keeps_the_actor_contract(app, tmp_path):
    lab = write_lab(tmp_path, app.url, SCRIPTED, steps=[{"action": "goto"}])
    assert await check_conformance(lab, patience=120) == []


def test_the_scripted_actor_imports_no_model_client_and_no_browser():
    code = "import sys, playcall.harness.browser.scripted; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    clients = ("claude", "codex", "openai", "anthropic", "acp", "computer_use", "playwright", "PIL")
    assert [name for name in loaded if set(name.split(".")) & set(clients)] == []
