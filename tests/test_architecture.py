"""The files and names that docs/architecture.md points to exist."""

import ast
import re

from tests.support.docs import ROOT

PACKAGE = ROOT / "playcall"
SPANS = set(re.findall(r"`([^`\n]+)`", (ROOT / "docs/architecture.md").read_text()))


def defined(nodes):
    for node in nodes:
        match node:
            case ast.ClassDef(name=name, body=body):
                yield name
                yield from (f"{name}.{member}" for member in defined(body))
            case (
                ast.FunctionDef(name=name)
                | ast.AsyncFunctionDef(name=name)
                | ast.AnnAssign(target=ast.Name(id=name))
                | ast.Assign(targets=[ast.Name(id=name)])
            ):
                yield name


def test_each_path_exists():
    paths = {span for span in SPANS if re.fullmatch(r"[\w/]+(/|\.pyi?)", span)}
    assert "machine/states.py" in paths
    assert {path for path in paths if not (PACKAGE / path).exists()} == set()


def test_each_class_and_method_exists():
    names = {span for span in SPANS if re.fullmatch(r"_?[A-Z]\w+(\.\w+)?", span)}
    modules = [ast.parse(path.read_text()) for path in PACKAGE.rglob("*.py")]
    assert "Engine.send" in names
    assert names - {name for module in modules for name in defined(module.body)} == set()
