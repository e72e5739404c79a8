"""No link in the manual is broken, and its index leads to every page."""

import re
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from tests.support.docs import PAGES, ROOT


def tokens(path):
    return MarkdownIt().enable("table").parse(path.read_text())


def links(path):
    inline = [child for token in tokens(path) for child in token.children or ()]
    return [target for it in inline if (target := it.attrGet("href") or it.attrGet("src"))]


def anchors(path):
    """The ids that GitHub gives to a page's headings."""
    found = tokens(path)
    titles = [found[at + 1].content for at, it in enumerate(found) if it.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def resolves(page, link):
    url = urlsplit(link)
    target = page.parent / unquote(url.path) if url.path else page
    return target.exists() and (not url.fragment or url.fragment in anchors(target))


@pytest.mark.parametrize("page", [*PAGES, "CHANGELOG.md"])
def test_every_relative_link_resolves(page):
    relative = [link for link in links(ROOT / page) if not urlsplit(link).scheme]
    assert [link for link in relative if not resolves(ROOT / page, link)] == []


def test_the_readme_leads_to_the_index_and_that_to_every_page():
    index = ROOT / "docs/README.md"
    assert "docs/README.md" in {urlsplit(link).path for link in links(ROOT / "README.md")}
    listed = {f"docs/{urlsplit(link).path}" for link in links(index)}
    assert set(PAGES) - listed == {"README.md", "docs/README.md"}
