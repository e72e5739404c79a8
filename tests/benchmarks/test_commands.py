import json
import os
import re
import shlex
import subprocess
import sys

import pytest

from benchmarks.__main__ import parse
from benchmarks.runner import ROOT
from tests.support.docs import blocks


def test_picked_rows_are_repeated_with_the_sides_in_turn(tmp_path):
    out = tmp_path / "new" / "run.json"
    words = shlex.split("-m benchmarks step --quick --sides playcall floor --repeats 2 --json")
    done = subprocess.run(
        [sys.executable, *words, out], cwd=ROOT, capture_output=True, text=True, check=True
    )
    order = re.findall(r"^step, (\w+):", done.stderr, re.MULTILINE)
    assert order == ["playcall", "floor", "floor", "playcall"]
    (row,) = json.loads(out.read_text())["rows"]
    assert [len(samples) for samples in row["samples"].values()] == [2, 2]
    assert "within 2x of bare Trio" in done.stdout


@pytest.mark.parametrize("words", ["step", "--quick", "--sides playcall"])
def test_part_of_a_run_cannot_be_published(words, capsys):
    with pytest.raises(SystemExit):
        parse([*words.split(), "--publish"])
    assert "needs a full run" in capsys.readouterr().err


def test_the_commands_of_the_page_work(tmp_path):
    makes, profile = blocks("docs/performance.md", "sh")
    lines = [shlex.split(line, comments=True)[2:] for line in makes.splitlines()]
    parsed = [parse("".join(words).removeprefix("ARGS=").split()) for words in lines]
    assert [each.rows for each in parsed] == [[], [], ["step", "durable"], ["step"], []]

    command = profile.replace("$CHECKOUT/.venv/bin/python", shlex.quote(sys.executable))
    output = subprocess.check_output(
        ["sh", "-c", command.replace("5000", "4")],
        cwd=tmp_path,
        env={**os.environ, "CHECKOUT": str(ROOT)},
        text=True,
    )
    assert "cpu_us" in output
    assert "tottime" in output
