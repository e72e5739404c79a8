"""The README works as it is written, and no link in the manual is broken."""

import re
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from tests.cli.conftest import cli  # noqa: F401 (a fixture)
from tests.cli.plays import commits, marked
from tests.support.docs import ROOT, blocks
from tests.support.fake_model import Text
from tests.support.real_agents import git, repository

PAGES = ["README.md", *sorted(str(it.relative_to(ROOT)) for it in ROOT.glob("docs/**/*.md"))]


@pytest.fixture
def project(cli, fake):  # noqa: F811
    """A repository with `fix.yaml` and a failing test, and real agents that will mend it."""
    [playbook] = blocks("README.md", "yaml")
    (cli.work / "fix.yaml").write_text(playbook)
    (cli.work / ".gitignore").write_text("__pycache__/\n")
    (cli.work / "test_mean.py").write_text(
        "from mean import mean\ndef test(): assert not mean([])\n"
    )
    repository(cli.work)
    for adapter in ("claude", "codex"):
        cli.install_real(adapter, fake)
    code = "def mean(xs): return sum(xs) / len(xs) if xs else None\n"
    fake.script += commits("claude", cli.work / "mean.py", code, marked("Handled."))
    fake.script.append(Text(marked("Good.", "approved")))
    yield cli
    assert git(cli.work, "log", "--format=%s") == "Write mean.py\nStart"
    assert len(fake.model_requests) == 4


def test_the_commands_fix_a_repository(project):
    [commands] = blocks("README.md", "sh")
    done = project.shell(f"set -e\n{commands}")
    assert done.code == 0
    assert "✓ The change is approved." in done.out
    assert re.search(r"\bfix +succeeded .* Handle empty input\n$", done.out)


def test_the_program_fixes_a_repository(project):
    [program] = blocks("README.md", "python")
    assert project("init").code == 0
    done = project("-c", program, program=("python",))
    assert done.code == 0
    assert re.fullmatch(r"succeeded [\d,]+ tokens, \$.*\n", done.out)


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


@pytest.mark.parametrize("page", PAGES)
def test_every_relative_link_resolves(page):
    relative = [link for link in links(ROOT / page) if not urlsplit(link).scheme]
    assert [link for link in relative if not resolves(ROOT / page, link)] == []


def test_the_readme_leads_to_every_page():
    assert set(PAGES[1:]) - {urlsplit(link).path for link in links(ROOT / "README.md")} == set()
