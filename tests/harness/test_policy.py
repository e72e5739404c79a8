import pytest

from playcall.agents.approvals.policy import ApprovalPolicy
from playcall.agents.contract import ApprovalRequest

ALLOW = ("read:*", "write:src/*", "bash:git diff *", "bash:a && b", "bash:ls [ab]?", "mcp__web__*")


@pytest.mark.parametrize(
    ("tool", "subject", "accepted"),
    [
        ("bash", "git diff HEAD", True),
        ("bash", "git diff", True),
        ("bash", "Git diff HEAD", False),
        ("bash", "echo git diff HEAD", False),
        *(("bash", f"git diff a{mark}b", False) for mark in (*";&|<>`\n", "$(")),
        ("bash", "a && b", True),
        ("bash", "ls [ab]?", True),
        ("bash", "ls a1", False),
        ("read", "deep/file", True),
        ("read", "../file", False),
        ("read", "out/file", False),
        ("read", "~/file", False),
        ("write", "./src/a.py", True),
        ("write", "src/../a.py", False),
        ("mcp__web__open", "", True),
        ("mcp__mail__send", "", False),
    ],
)
def test_the_allowlist(tmp_path, tool, subject, accepted):
    (tmp_path / "out").symlink_to(tmp_path.parent)
    policy = ApprovalPolicy("pre-grant-allowlist", ALLOW)
    answer = policy.on_request(ApprovalRequest("1", tool, subject), tmp_path)
    assert answer.decision == ("accept" if accepted else "decline")


@pytest.mark.parametrize("mode", ["auto-decline", "deny-all"])
def test_other_modes_decline_and_take_no_patterns(tmp_path, mode):
    answer = ApprovalPolicy(mode).on_request(ApprovalRequest("1", "read", "a"), tmp_path)
    assert answer.decision == "decline"
    with pytest.raises(ValueError, match="pre-grant-allowlist"):
        ApprovalPolicy(mode, ("read:*",))
