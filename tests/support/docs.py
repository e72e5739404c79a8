"""The code blocks of the manual, so that tests can run them."""

from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", *sorted(str(it.relative_to(ROOT)) for it in ROOT.glob("docs/**/*.md"))]


def blocks(page, language):
    """The fenced blocks of one language in a page, such as ``blocks("docs/cli.md", "sh")``."""
    tokens = MarkdownIt().parse((ROOT / page).read_text())
    found = [token.content for token in tokens if token.type == "fence" and token.info == language]
    assert found, f"{page} has no {language} block"
    return found
