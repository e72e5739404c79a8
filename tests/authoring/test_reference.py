"""docs/api.md lists the public names, and all that the manual imports."""

import ast
import importlib
import re

import pytest
from markdown_it import MarkdownIt

from tests.support.docs import PAGES, ROOT

PARTS = [
    "aio",
    "git",
    "harness",
    "harness.computer_use",
    "host",
    "otel",
    "pages",
    "sync",
    "testing",
]
PUBLIC = ["playcall", *(f"playcall.{part}" for part in PARTS)]


def rows(heading):
    """The names in each cell of each table row under a heading."""
    page = (ROOT / "docs/api.md").read_text()
    section = page.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    lines = [line for line in section.splitlines() if line.startswith("| `")]
    return [[re.findall(r"`([\w.]+)`", cell) for cell in line.split("|")[1:]] for line in lines]


def listed(module):
    return [name for row in rows(f"`{module}`") for name in row[0]]


def others():
    return [(module, name) for [module], names, *_ in rows("Other modules") for name in names]


def imported(page):
    """The dotted names that a page's examples import, or take from an imported module."""
    tokens = MarkdownIt().parse((ROOT / page).read_text())
    source = "\n".join(it.content for it in tokens if it.type == "fence" and it.info == "python")
    nodes = list(ast.walk(ast.parse(source)))
    names = {
        alias.asname or alias.name: f"{node.module}.{alias.name}"
        for node in nodes
        if isinstance(node, ast.ImportFrom) and node.module.startswith("playcall")
        for alias in node.names
    }
    modules = {name: full for name, full in names.items() if full in PUBLIC}
    modules["playcall"] = "playcall"
    return set(names.values()) | {
        f"{modules[node.value.id]}.{node.attr}"
        for node in nodes
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) in modules
    }


@pytest.mark.parametrize("module", PUBLIC)
def test_the_reference_lists_exactly_the_public_names(module):
    assert sorted(listed(module)) == sorted(importlib.import_module(module).__all__)


def test_the_names_of_other_modules_exist():
    assert ("playcall.agents.spec", "AgentSpec") in others()
    for module, name in others():
        assert hasattr(importlib.import_module(module), name), f"{module}.{name}"


def test_the_reference_lists_all_that_the_manual_imports():
    known = {*PUBLIC, *map(".".join, others())}
    known |= {f"{module}.{name}" for module in PUBLIC for name in listed(module)}
    used = set().union(*map(imported, PAGES))
    assert {"playcall.agents.contract.Turn", "playcall.aio.Ports", "playcall.loads"} <= used
    assert used - known == set()
