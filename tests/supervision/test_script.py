import math
import os
import re
import sys
import urllib.request

import psutil
import pytest
import trio

from playcall.ports.errors import UnpassableValue
from playcall.ports.results import ScriptResult
from playcall.supervision.output import TAIL_BYTES
from playcall.supervision.process import end_leftovers, owned_by
from playcall.supervision.script import run_script
from tests.supervision.hosts import AWAIT_PIDS, DAEMON, STUBBORN, request
from tests.support.docs import blocks
from tests.support.processes import eventually, is_running, pids_in, written_pids


async def test_gives_the_status_and_both_outputs_in_order(tmp_path):
    result = await run_script(request("echo a; echo b >&2; pwd -P; cat; exit 3", tmp_path))
    assert result == ScriptResult(3, f"a\nb\n{tmp_path.resolve()}\n")


async def test_death_by_a_signal_is_128_and_its_number(tmp_path):
    assert (await run_script(request("kill -9 $$", tmp_path))).exit_status == 137


async def test_values_arrive_as_text_on_top_of_the_hosts_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("OF_HOST", "host")
    script = request('printf %s "$OF_HOST$TASK"', tmp_path, TASK="$(touch made); é\n")
    assert (await run_script(script)).output == "host$(touch made); é\n"
    assert (await run_script(script, inherit_env=False)).output == "$(touch made); é\n"
    assert not (tmp_path / "made").exists()


async def test_keeps_the_tail_of_a_flood(tmp_path):
    result = await run_script(request("yes | head -c 50000000; printf end", tmp_path))
    notice, _, tail = result.output.partition("\n")
    assert notice == f"[cut: the first {50_000_003 - len(tail):,} bytes are missing]"
    assert ("y\n" * TAIL_BYTES + "end").endswith(tail)
    assert TAIL_BYTES - 100 < len(result.output) <= TAIL_BYTES


@pytest.mark.parametrize(
    ("written", "kept"),
    [
        pytest.param(b"x" * TAIL_BYTES, "x" * TAIL_BYTES, id="just whole"),
        pytest.param(
            "€".encode() * TAIL_BYTES + b".",
            "[cut: the first 32,835 bytes are missing]\n" + "€" * 5439 + ".",
            id="cut in a character",
        ),
        pytest.param(
            b"\xff" * TAIL_BYTES,
            "[cut: the first 10,944 bytes are missing]\n" + "\ufffd" * 5440,
            id="binary",
        ),
        pytest.param(b"\x80a\0b", "\ufffda\ufffdb", id="NUL"),
    ],
)
async def test_the_tail_is_text_that_a_later_script_can_take(tmp_path, written, kept):
    (tmp_path / "output").write_bytes(written)
    assert (await run_script(request("cat output", tmp_path))).output == kept


@pytest.mark.parametrize("child", [STUBBORN, "sh -c 'echo $$ >> pids; exec yes'"])
async def test_a_background_child_is_ended_without_changing_the_outcome(tmp_path, child):
    result = await run_script(request(f"{child} & {AWAIT_PIDS}; exit 4", tmp_path), grace=1)
    assert result.exit_status == 4
    assert not is_running(*written_pids(tmp_path / "pids"))


@pytest.mark.parametrize("whole_tree", [False, True])
async def test_a_daemon_outlives_a_finished_script_unless_the_whole_tree_is_ours(
    tmp_path, whole_tree
):
    script = request(f"{DAEMON}; {AWAIT_PIDS}; echo up", tmp_path)
    assert await run_script(script, whole_tree=whole_tree) == ScriptResult(0, "up\n")
    assert is_running(*written_pids(tmp_path / "pids")) != whole_tree


async def test_a_daemon_that_logs_after_the_script_has_ended_lives_on(tmp_path):
    server = "touch up; until [ -e go ]; do sleep 0.02; done; seq 100000 && seq 9 >&2 && touch ok"
    start = f"setsid sh -c '{server}' & until [ -e up ]; do sleep 0.02; done"
    await run_script(request(start, tmp_path))
    (tmp_path / "go").touch()
    await eventually((tmp_path / "ok").exists)


async def test_the_manuals_server_answers_after_its_script_has_ended(tmp_path):
    (recipe,) = blocks("docs/processes.md", "sh")
    recipe = recipe.replace("8000", "0").replace("python3", sys.executable)
    try:
        with owned_by(str(tmp_path)):
            assert (await run_script(request(recipe, tmp_path))).exit_status == 0
        url = re.search(r"http://127.0.0.1:\d+/", (tmp_path / "server.log").read_text())[0]
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with await trio.to_thread.run_sync(direct.open, url) as page:
            assert b"server.log" in page.read()
    finally:
        await end_leftovers(str(tmp_path))


@pytest.mark.parametrize(
    ("script", "status", "output"),
    [
        ("echo a\n(exit 3)\necho b\n", 3, "a\n"),
        ("(exit 3) && echo a\necho b", 3, ""),
        ("false && exit 3\necho b", 0, "b\n"),
        ("true && echo a && exit 3\necho b", 3, "a\n"),
        ("false && {\n  echo a\n  exit 3\n}\necho b", 0, "b\n"),
        ("for n in 1; do\n  false && continue\ndone\necho b", 0, "b\n"),
        ("(exit 3) && echo exit\necho b", 3, ""),
        ("true &&\n  # why\n  (exit 3) && \\\n  true\necho b", 3, ""),
        ("! echo a\n\necho b", 1, "a\n"),
        ("if true; then\n  false && true\nfi\necho b", 1, ""),
        ("cat <<END\na && b\nEND\necho 'c &&\nd'\n# e && f\n", 0, "a && b\nc &&\nd\n"),
        ("if false && true\nthen echo a\nfi\nfalse && true || echo b\necho c", 0, "b\nc\n"),
        ("set +e\n(exit 3) && true\necho $?", 0, "3\n"),
        ("false; echo a\n", 0, "a\n"),
        ("(echo a; exit 3) | tee log", 3, "a\n"),
        ("# why\n(exit 3) 2>&1 |\n  tail -5\necho b\n", 3, ""),
        ("echo a | tee log\nyes | head -1\n! yes | grep -q y\necho b", 1, "a\ny\n"),
        ("set +e\n(exit 3) | tee log\necho $? | tee log\n", 0, "3\n"),
        ("tee log <<END | tail -1\na\nb\nEND\n# done", 0, "b\n"),
        ("set -o pipefail\n(exit 3) | sort", 3, ""),
        ("true && # why\n(exit 3) && true\necho b", 3, ""),
        ("(exit 3) && true \\\n\necho b", 3, ""),
        ("cat <<A && cat <<'B' &&\na\nA\n\nB\n(exit 3) && true\necho b", 3, "a\n\n"),
        ("echo $((1<<2)) && echo '\n2\n'\n(exit 3) && true\necho b", 3, "4\n\n2\n\n"),
        ("echo '\na && b\n\"it'\\\"\n(exit 3) && true\necho b", 3, '\na && b\n"it"\n'),
    ],
)
async def test_several_lines_stop_at_the_first_that_fails(tmp_path, script, status, output):
    assert await run_script(request(script, tmp_path)) == ScriptResult(status, output)


async def test_a_long_script_does_not_start_a_shell_for_each_line(tmp_path, monkeypatch):
    started, start = [], trio.lowlevel.open_process
    monkeypatch.setattr(
        trio.lowlevel, "open_process", lambda argv, **keys: started.append(1) or start(argv, **keys)
    )
    lines, code = 'true && x="a $x"\n' * 1000, "if (a && b) {\n\n}\n" * 1000
    script = f"{lines}if true; then\n{lines}fi\ncat >a <<'E'\n{code}E\n(exit 3) && true\necho b"
    assert await run_script(request(script, tmp_path)) == ScriptResult(3, "")
    assert (tmp_path / "a").read_text() == code
    assert 1 < len(started) < 10


async def test_a_script_that_leaves_nothing_needs_no_timer_and_no_scan(
    tmp_path, mock_clock, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.delattr(psutil, "pids")  # And this clock never moves.
        assert await run_script(request("echo a | cat", tmp_path)) == ScriptResult(0, "a\n")


async def test_nothing_is_spawned_once_cancelled(tmp_path):
    with trio.CancelScope(deadline=-math.inf) as scope:
        await run_script(request("touch made", tmp_path / "a spawn would fail here"))
    assert scope.cancelled_caught


@pytest.mark.parametrize("shell_has_exited", [False, True])
async def test_an_abort_raises_a_bare_cancelled_once_the_group_is_gone(tmp_path, shell_has_exited):
    ending = AWAIT_PIDS if shell_has_exited else "wait"
    script = request(f"echo $$ > shell; {STUBBORN} & {ending}", tmp_path)
    raised = []

    async def run():
        try:
            await run_script(script, grace=3)
        except BaseException as error:
            raised.append(type(error))
            raise

    async with trio.open_nursery() as nursery:
        nursery.start_soon(run)
        await pids_in(tmp_path / "pids")
        (shell,) = await pids_in(tmp_path / "shell")
        await eventually(lambda: is_running(shell) != shell_has_exited)
        nursery.cancel_scope.cancel()
    assert raised == [trio.Cancelled]
    with pytest.raises(ProcessLookupError):
        os.killpg(shell, 0)


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        ({"LOG": "x" * 3_000_000}, "variable LOG is too long"),
        ({"LOG": "a\0b"}, "variable LOG holds a NUL"),
        ({"LOG": "\ud800"}, "variable LOG is not valid Unicode"),
        ({"A=B": ""}, "'A=B' holds a '='"),
    ],
)
async def test_a_value_that_cannot_be_passed_is_named(tmp_path, env, cause):
    with pytest.raises(UnpassableValue, match=cause):
        await run_script(request("true", tmp_path, **env))
