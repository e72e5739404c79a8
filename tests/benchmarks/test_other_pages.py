"""docs/stress.md and docs/breadth.md."""

import json
import os
import shlex
import shutil
import subprocess
import sys

import pytest

import benchmarks.breadth.__main__
import benchmarks.stress.__main__
from benchmarks.breadth.cases import CASES
from benchmarks.page import DOCS
from benchmarks.runner import ROOT
from benchmarks.stress.scenarios import SCENARIOS
from tests.support.docs import blocks


@pytest.mark.parametrize(("name", "rows"), [("stress", SCENARIOS), ("breadth", CASES)])
def test_the_page_shows_the_published_run_and_it_has_every_row(name, rows, tmp_path):
    published = json.loads((DOCS / f"{name}.json").read_text())
    assert [row["name"] for row in published["rows"]] == list(rows)
    shutil.copy(DOCS / f"{name}.md", tmp_path)
    getattr(benchmarks, name).page.publish(published, tmp_path)
    assert (tmp_path / f"{name}.md").read_text() == (DOCS / f"{name}.md").read_text()


@pytest.mark.parametrize(("name", "picked"), [("stress", "soak"), ("breadth", "steps")])
def test_the_make_commands_of_the_page_parse(name, picked):
    parse = getattr(benchmarks, name).__main__.parse
    lines = [shlex.split(x, comments=True) for x in blocks(f"docs/{name}.md", "sh")[0].splitlines()]
    parsed = [parse("".join(words[2:]).removeprefix("ARGS=").split()) for words in lines]
    assert [each.rows for each in parsed] == [[], [], [picked], []]
    with pytest.raises(SystemExit):
        parse([picked, "--publish"])


def test_a_cell_can_be_profiled_as_the_page_says(tmp_path):
    _, profile = blocks("docs/breadth.md", "sh")
    command = profile.replace("$CHECKOUT/.venv/bin/python", shlex.quote(sys.executable))
    environment = {**os.environ, "CHECKOUT": str(ROOT)}
    output = subprocess.check_output(["sh", "-c", command], cwd=tmp_path, env=environment)
    assert len(json.loads(output.splitlines()[0])) == 1
    assert b"tottime" in output
