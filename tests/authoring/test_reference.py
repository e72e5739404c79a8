import importlib
import re

import pytest

from tests.support.docs import ROOT

PARTS = ["aio", "harness", "host", "otel", "pages", "sync", "testing"]


@pytest.mark.parametrize("module", ["playcall", *(f"playcall.{part}" for part in PARTS)])
def test_the_reference_lists_exactly_the_public_names(module):
    page = (ROOT / "docs/api.md").read_text()
    section = page.split(f"\n## `{module}`\n")[1].split("\n## ")[0]
    first_cells = re.findall(r"^\|([^|]+)\|", section, re.MULTILINE)
    listed = re.findall(r"`(\w+)`", "".join(first_cells))
    assert sorted(listed) == sorted(importlib.import_module(module).__all__)
