"""The patterns of `permissions.allow` and `permissions.deny`."""

import re

import pytest

from playcall.agents.patterns import allowing, denying, narrowest
from playcall.agents.spec import AgentSpec, AgentSpecError, McpServer, Permissions

ALLOW = ("bash:pytest *", "bash:tail *", "bash:git commit *", "write:docs/", "read:/etc/os-*")


@pytest.mark.parametrize(
    ("line", "allowed"),
    [
        ("pytest", True),
        ("pytest -q tests/test_*.py 2>&1 | tail -5", True),
        ("pytest -k 'a; b' >/dev/null && git commit -m \"Fix <it> & $MORE\"", True),
        ("pytest-evil", False),
        ("A=1 pytest", False),
        *((f"pytest a {mark} make", False) for mark in ("&&", "||", ";", "|", "&", "\n", "\r")),
        *((f"pytest {it}", False) for it in ("$(make)", '"$(make)"', "`make`", "<(make)", "> a")),
        *((f"pytest {it}", False) for it in (">/dev/null.txt", "${a:-$(make)}", "'open", "\\\\;a")),
        ("pytest # '\nmake # '", False),
        ("pytest $'\\'' ; make ; '\\''", False),
        ("pytest " + "a " * 100_000 + "$", False),
    ],
    ids=lambda value: str(value)[:40],
)
def test_each_command_of_a_line_needs_a_pattern(line, allowed, tmp_path):
    assert bool(allowing(ALLOW, "bash", line, tmp_path)) == allowed


@pytest.mark.parametrize(
    ("tool", "subject", "denied"),
    [
        *(
            ("bash", line, True)
            for line in (
                "git push",
                "make && git  push origin",
                "echo $(/usr/bin/git push)",
                "A=1 git 'push'",
                "bash -lc 'cd a; timeout 9 git push -f'",
                "if true; then git push; fi",
                "git \\\npush",
                "git -C . push",
                "git --no-pager -c 'user.name=A B' --git-dir=.git push origin",
                'git -C "$(git rev-parse --show-toplevel)" push',
                "bash -lc 'timeout 9 /usr/bin/git -C sub push'",
                "uv run git push",
            )
        ),
        ("bash", "git pushy", False),
        ("bash", "git -C . stash push", False),
        ("bash", "git -C . commit -m push", False),
        ("bash", "git commit -m 'Explain git push'", False),
        ("read", "./.ENV", True),
        ("read", "link", True),
        ("read", ".env.example", False),
        ("write", "secrets/deep/key", True),
        ("fetch", "https://me@Example.com:8/page", True),
        ("fetch", "https://example.org", False),
        ("Skill", "", True),
    ],
)
def test_a_denial_is_found_anywhere_in_a_request(tool, subject, denied, tmp_path):
    (tmp_path / "link").symlink_to(".env")
    deny = "bash:git push *", "read:.env", "write:secrets", "fetch:example.com", "tool:Skill"
    assert bool(denying(deny, tool, subject, tmp_path)) == denied


@pytest.mark.parametrize(
    ("tool", "subject", "added", "still_declined"),
    [
        ("bash", "make lint && pytest -q", ["bash:make lint"], "make lint install"),
        ("bash", "rm build/*", [r"bash:rm build/\*"], "rm build/a -r ~"),
        ("bash", "make > log", ["bash:make > log"], "make > log; make install"),
        ("write", "/srv/a.txt", ["write:/srv/a.txt"], "/srv/b.txt"),
        ("read", "/srv/a.txt", ["read:/srv/a.txt"], "/srv"),
        ("fetch", "example.org", ["fetch:example.org"], "example.org.test"),
    ],
)
def test_the_narrowest_pattern_allows_no_more(tool, subject, added, still_declined, tmp_path):
    assert narrowest(ALLOW, tool, subject, tmp_path) == added
    assert allowing([*ALLOW, *added], tool, subject, tmp_path)
    assert not allowing([*ALLOW, *added], tool, still_declined, tmp_path)


@pytest.mark.parametrize(
    ("pattern", "hint"),
    [
        ("Bash(git push:*)", "bash:pytest *"),
        ("git push *", "bash:pytest *"),
        ("curl", "bash:pytest *"),
        ("Bash:git push", "did you mean 'bash'"),
        ("bash: git push", "with no space"),
        ("mcp__github", "mcp__github__*"),
        ("read:.env", "Codex cannot be held"),
    ],
)
def test_a_denial_that_would_hold_nothing_is_refused(pattern, hint):
    with pytest.raises(AgentSpecError, match=re.escape(hint)):
        AgentSpec("codex", permissions=Permissions(deny=(pattern,)))


@pytest.mark.parametrize(
    "servers",
    [
        {"a": McpServer()},
        {"a": McpServer(command="x", url="http://localhost")},
        {"a": McpServer(url="localhost")},
        {"a__b": McpServer(command="x")},
    ],
)
def test_a_server_that_could_not_start_is_refused(servers):
    with pytest.raises(AgentSpecError, match="mcpServers"):
        AgentSpec("claude", mcp_servers=servers)
