"""The examples of docs/tutorial.md and docs/cli.md."""

import re

from tests.cli.plays import marked
from tests.support.docs import blocks
from tests.support.fake_model import Text

TUTORIAL = "docs/tutorial.md"


def test_the_tutorial_works_under_the_example_config(cli, fake):
    names = "ship.yaml", "release.yaml", "team.yaml"
    for name, text in zip(names, blocks(TUTORIAL, "yaml"), strict=True):
        (cli.work / name).write_text(text)
    cli.config.parent.mkdir(parents=True)
    cli.config.write_text(blocks("docs/cli.md", "yaml")[0])
    cli.install_real("claude", fake)
    fake.script.append(Text(marked("Done.", "drafted", notes="It is smaller.")))
    run, reply, dry_run, fail, resume, real = blocks(TUTORIAL, "sh")
    asked, shipped, failed, released = blocks(TUTORIAL, "text")

    def follow(commands):
        done = cli.shell(f"set -e\nexec 2>&1\n{commands}")
        assert done.code == 0
        return done.out

    printed = follow(run)
    assert asked in printed
    assert printed.endswith("exit 3\n")
    assert shipped in follow(reply)
    assert "for version 1.3.0." in follow(dry_run)
    assert cli.lines("built.txt") == ["1.2.0"]

    assert failed in follow(fail)
    printed = follow(resume)
    assert released in printed
    assert re.findall(r"^\d+ +release\.(\w+) +writer", printed, re.MULTILINE) == ["draft"]
    assert cli.lines("dist/NOTES.txt") == ["It is faster."]

    assert follow(real).endswith("exit 3\n")
    assert cli.lines("dist/NOTES.txt") == ["It is smaller."]
