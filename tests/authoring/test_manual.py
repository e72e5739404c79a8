"""The examples of docs/debugging.md, docs/compile.md and docs/editors.md."""

import json

import jsonschema

from playcall.files import parse_yaml
from tests.support.docs import blocks


def follow(cli, page):
    done = cli.shell("\n".join(["set -e", *blocks(page, "sh")]))
    assert done.code == 0
    return done


def test_debugging(cli):
    page = "docs/debugging.md"
    for name, text in zip(("polish.yaml", "canned.yaml"), blocks(page, "yaml"), strict=True):
        (cli.work / name).write_text(text)
    done = follow(cli, page)
    assert "│ Write NOTES.md on tea.\n  │ <complaints>" in done.out
    assert blocks(page, "text")[0] in done.out
    assert "exit 2" in done.out
    assert cli.lines("polish.svg")[0].startswith("<svg")
    assert cli.lines("session.html")[0] == "<!doctype html>"
    (cli.work / "test_tea.py").write_text(blocks(page, "python")[0])
    assert "1 passed" in cli.shell("python -m pytest -q test_tea.py").out


def test_compile(cli):
    (cli.work / "docs-check.md").write_text(blocks("docs/compile.md", "text")[0])
    draft = blocks("docs/debugging.md", "yaml")[0]
    cli.configure(players={"author": {"adapter": "scripted", "replies": [draft]}})
    assert follow(cli, "docs/compile.md").out.endswith("✓ The notes are clean.\n")


def test_editors(cli):
    follow(cli, "docs/editors.md")
    [text] = blocks("docs/editors.md", "yaml")
    schema = cli.work / text.splitlines()[0].partition("$schema=")[2]
    jsonschema.validate(parse_yaml(text).data, json.loads(schema.read_text()))
    (cli.work / "hello.yaml").write_text(text)
    assert cli("check", "hello.yaml").code == 0
