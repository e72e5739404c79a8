"""The small Git repository that the demo works in."""

import os
import subprocess
from pathlib import Path

from playcall.ports.errors import PlaycallError

_FILES = {
    ".gitignore": "__pycache__/\n",
    "stats.py": """\
def median(values):
    values.sort()
    middle = len(values) // 2
    return values[middle]
""",
    "test_stats.py": """\
from stats import median


def check(what, actual, expected):
    if actual != expected:
        raise SystemExit(f"FAILED: {what} is {actual}, and should be {expected}")


check("median([3, 1, 2])", median([3, 1, 2]), 2)
check("median([4, 1, 3, 2])", median([4, 1, 3, 2]), 2.5)
""",
}


def ignore_git_settings() -> None:
    """Keep the user's hooks and signing keys, and a ``GIT_DIR`` of theirs, out of this process."""
    for name in [name for name in os.environ if name.startswith("GIT_")]:
        if name != "GIT_EXEC_PATH":
            del os.environ[name]
    os.environ.update(GIT_CONFIG_GLOBAL=os.devnull, GIT_CONFIG_NOSYSTEM="1")


def create(folder: Path) -> Path:
    """Make a repository with one commit, one failing test, and an identity of its own."""
    folder.mkdir()
    for name, text in _FILES.items():
        (folder / name).write_text(text)
    git(folder, "init", "--quiet", "--initial-branch=main")
    git(folder, "config", "user.name", "playcall demo")
    git(folder, "config", "user.email", "demo@example.invalid")
    git(folder, "add", "--force", *_FILES)
    git(folder, "commit", "--quiet", "--message", "Add median()")
    return folder


def git(folder: Path, *arguments: str) -> str:
    try:
        done = subprocess.run(["git", *arguments], cwd=folder, capture_output=True, text=True)
    except FileNotFoundError:
        raise PlaycallError("the demo needs Git; install it") from None
    if done.returncode:
        raise PlaycallError(f"git {arguments[0]} failed: {done.stderr.strip()}")
    return done.stdout
