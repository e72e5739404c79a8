import json
import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from playcall import PlaycallError
from playcall.harness.evidence.trace import ScreenshotRef, TraceItem
from playcall.harness.report import write_report
from playcall.harness.verify import verify_run
from tests.harness.labs import KEY, PUPPET, goals, run_lab, scripted
from tests.report.runs import edit, first_trace, message, png, result, write_run

FOLDER = "participants/00000-a-case-0"


def sound_run(path, **fields):
    paid = result("P", charged=0.5, estimated=0.25)
    return write_run(path, {"a": [[paid], "F", "T", "G", "H"]}, **fields)


def failures(path):
    found = verify_run(path)
    failed = {check.name: check.message for check in found.checks if not check.ok}
    assert found.ok == (not failed) == (found.share_safety.status != "blocked")
    return failed


def test_a_sound_record_of_failures_is_ready_to_share(tmp_path):
    write_report(sound_run(tmp_path))
    assert failures(tmp_path) == {}
    assert verify_run(tmp_path).share_safety.status == "share_ready"


@pytest.mark.parametrize("mode", ["live", "dry-run"])
async def test_what_the_harness_writes_verifies(tmp_path, mode):
    cases = goals("spend 0.5", "crash", "quit", "escape", "hang", f"say {KEY} in /home/ann/x")
    keys = {"scenario": {"mode": mode}, "execution": {"timeoutMs": 300}}
    directory = await run_lab(tmp_path, PUPPET, scripted("null"), cases=cases, **keys)
    assert failures(directory.path) == {}


def estimate(**changes):
    return lambda trace: trace["estimatedCost"].update(changes)


def frame(path):
    ref = {"path": path, "redaction": "blurred"}
    return lambda trace: trace["items"][0].update(screenshotRef=ref)


TRACE, ROW, RUN = f"{FOLDER}/summary.json", "results.jsonl", "run.json"
BROKEN_SCORE = {"namespace": "n", "status": "fail", "score": 0, "summary": "No."}
SPOILT = [
    ("run-record", RUN, {"schema": "playcall.run.v9"}, "playcall.run.v9"),
    ("run-record", RUN, {"planned": 10**18}, "no plan"),
    ("run-record", ROW, {"index": 1}, "has a row already"),
    ("trace-contract", TRACE, {"protocol": "smoke"}, "protocol"),
    ("trace-contract", TRACE, {"status": "failed"}, "goal_satisfied has the status passed"),
    ("trace-contract", TRACE, {"stopCause": "time_limit"}, "cannot have the stop cause"),
    ("trace-contract", TRACE, {"startedAt": "yesterday"}, "startedAt"),
    ("trace-contract", TRACE, lambda it: it["items"][0].update(status=None), "`status` is null"),
    ("trace-contract", TRACE, lambda it: it["items"].extend(it["items"]), "the same id"),
    ("trace-contract", TRACE, lambda it: it["persona"].update(promptDigest="Hi"), "digest"),
    ("redaction", TRACE, {"unknownKey": KEY}, "summary.json:1 holds a secret"),
    ("redaction", RUN, {"title": "See /Users/ann/lab"}, "run.json:1 holds a local path"),
    ("references", TRACE, frame("gone.png"), "gone.png cannot be read"),
    ("references", TRACE, frame("../outside.png"), "not a path inside"),
    ("references", TRACE, frame("/outside.png"), "not a path inside"),
    ("references", ROW, {"tracePath": "participants"}, "not a plain file"),
    ("engagement", TRACE, {"items": []}, "no action"),
    ("verdicts", TRACE, {"status": "failed", "completionReason": "step_failed"}, "status"),
    ("verdicts", TRACE, {"declaredOutcome": "blocked"}, "the trace calls for blocked"),
    ("verdicts", TRACE, {"adapterScore": BROKEN_SCORE}, "the trace calls for fail"),
    ("verdicts", RUN, {"verdict": "pass"}, "should be timed_out"),
    ("costs", TRACE, estimate(ratesAsOf=None), "lacks the date"),
    ("costs", TRACE, estimate(source=""), "or the source"),
    ("costs", TRACE, estimate(estimatedCostUsd=None), "neither an amount nor a reason"),
    ("costs", TRACE, estimate(estimatedCostUsd=0.3), "estimate is not"),
    ("costs", TRACE, estimate(estimatedCostUsd="cheap"), "malformed"),
    ("costs", TRACE, lambda it: it.pop("estimatedCost"), "the trace has none"),
    ("costs", TRACE, lambda it: it["tokenUsage"].update(costUsd=0.75), "charge"),
    ("costs", TRACE, lambda it: it["tokenUsage"].update(input=1), "tokens"),
    ("totals", RUN, lambda it: it["totals"]["cost"].update(chargedUsd=0.75), "cost"),
    ("totals", RUN, lambda it: it["totals"]["outcomes"].pop("gave_up"), "outcomes"),
    ("totals", RUN, {"planned": 6, "cases": 6}, "has 6 rows, and this has 5"),
    ("totals", RUN, {"cases": 50}, "actors x cases x repeats"),
    ("totals", RUN, {"state": "running"}, "crashed"),
]


@pytest.mark.parametrize(("check", "file", "change", "words"), SPOILT)
def test_each_check_fails_on_spoilt_evidence(tmp_path, check, file, change, words):
    edit(sound_run(tmp_path) / file, change if callable(change) else lambda it: it.update(change))
    assert words in failures(tmp_path)[check]


def test_a_missing_transcript_fails_and_many_faults_are_counted(tmp_path):
    for transcript in sound_run(tmp_path).rglob("transcript.txt"):
        transcript.unlink()
    (said,) = failures(tmp_path).values()
    assert said.startswith(f"a/case-0/1: {FOLDER}/transcript.txt cannot be read")
    assert said.endswith("and 2 more")


@pytest.mark.parametrize(
    ("name", "text", "line"),
    [
        ("notes.txt", f"one\ntwo {KEY}\n", 2),
        ("late.txt", "filler\n" * 149_796 + f"{KEY}\n", 149_797),
        ("escaped.json", json.dumps({"it": KEY}).replace("s", "\\u0073"), 1),
        ("twice.json", f'{{"it": "{KEY}", "it": 1}}', 1),
        ("torn.ndjson", f'{{}}\n{{"it": "{KEY}', 2),
        ("report.html", f"<p>{KEY}</p>", 1),
    ],
    ids=lambda it: str(it)[:12],
)
def test_a_leak_is_found_in_any_file_and_is_not_repeated(tmp_path, name, text, line):
    (sound_run(tmp_path) / name).write_text(text)
    assert failures(tmp_path) == {"redaction": f"{name}:{line} holds a secret"}


def test_a_message_does_not_quote_a_leak(tmp_path):
    edit(first_trace(sound_run(tmp_path)), lambda trace: trace.update(protocol=KEY))
    (tmp_path / KEY).touch()
    found = verify_run(tmp_path)
    assert "the name of" in failures(tmp_path)["redaction"]
    assert KEY not in json.dumps(found.to_json())


def test_a_message_names_the_folder_that_was_asked_for():
    assert verify_run("/tmp/no/such/run").checks[0].message.startswith("/tmp/no/such/run is not")


def test_lines_that_json_joins_are_not_taken_for_a_secret(tmp_path):
    write_report(sound_run(tmp_path, items=[message("redis://cache:6379\nann@example.test")]))
    assert failures(tmp_path) == {}


def test_an_embedded_frame_that_spells_a_key_by_chance_is_no_leak(tmp_path):
    image = f"data:image/png;base64,iVBORw0KGgoAAAA+AIza{'x' * 30}=="
    (sound_run(tmp_path) / "report.html").write_text(json.dumps({"image": image}))
    assert failures(tmp_path) == {}


def framed_run(path, label, width):
    ref = ScreenshotRef(f"{FOLDER}/1.png", label)
    item = TraceItem("1", "ui_action", "completed", "click", screenshot_ref=ref)
    (write_run(path, {"a": ["P"]}, items=[item]) / ref.path).write_bytes(png(width))
    return path


@pytest.mark.parametrize(
    ("label", "width", "status"),
    [("none", 400, "local_only"), ("blurred", 96, "share_ready"), ("blurred", 400, "blocked")],
)
def test_frames_decide_whether_a_run_may_be_shared(tmp_path, label, width, status):
    assert verify_run(framed_run(tmp_path, label, width)).share_safety.status == status


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda path: path.write_bytes(png(96)), "It holds 1 raw screenshot."),
        (lambda path: path.write_bytes(b"\xff\xd8\xff"), "could not be scanned, such as extra"),
        (lambda path: path.write_text(KEY, "utf-16-le"), "could not be scanned"),
        (lambda path: path.symlink_to("run.json"), "could not be scanned"),
        (os.mkfifo, "could not be scanned"),
    ],
)
def test_a_stray_file_that_cannot_be_vouched_for_keeps_a_run_local(tmp_path, make, reason):
    make(framed_run(tmp_path, "blurred", 96) / "extra")
    found = verify_run(tmp_path)
    assert (found.ok, found.share_safety.status) == (True, "local_only")
    assert reason in found.share_safety.reasons[0]


@pytest.mark.parametrize("name", [RUN, ROW, TRACE])
@pytest.mark.parametrize(
    "replace",
    [
        lambda path: None,
        Path.mkdir,
        os.mkfifo,
        lambda path: path.symlink_to(path),
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(b"\xff\0\n"),
        lambda path: path.write_text('{"x":' + "[" * 200_000 + "\n"),
    ],
)
def test_a_ruined_file_fails_and_raises_nothing(tmp_path, name, replace):
    (sound_run(tmp_path) / name).unlink()
    replace(tmp_path / name)
    assert failures(tmp_path)


@pytest.mark.parametrize("name", ["", "missing", "nul\0", "long" * 100])
def test_what_is_no_run_passes_no_check(tmp_path, name):
    assert not any(check.ok for check in verify_run(tmp_path / name).checks)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return sound_run(tmp_path_factory.mktemp("run"))


ODD = [None, True, -1, 0, 10**30, 10**400, 1e308, 1e-320, "", "\0", "\ud800", "../x", [], {}, [[]]]


@settings(max_examples=300)
@given(st.sampled_from([RUN, ROW, TRACE]), st.sampled_from(ODD), st.data())
def test_an_odd_value_anywhere_gives_a_verdict_and_no_traceback(original, name, odd, data):
    def spoil(value):
        key = data.draw(st.sampled_from(list(value if type(value) is dict else range(len(value)))))
        if value[key] and isinstance(value[key], dict | list) and data.draw(st.integers(0, 3)):
            spoil(value[key])
        else:
            value[key] = odd

    with tempfile.TemporaryDirectory(dir=original.parent) as folder:
        edit(shutil.copytree(original, path := Path(folder, "run")) / name, spoil)
        failed = failures(path)
        try:
            write_report(path)
        except PlaycallError:
            assert "run-record" in failed
