"""The command line for a script, such that it stops at the first line that fails."""

import re

from playcall.supervision.confinement import confined
from playcall.supervision.process import open_process

SHELL = "/bin/sh"

# `set -e` overlooks a failure before `&&` and after `!`, so in `make && make test` a broken build
# would pass. It does see a subshell that fails in the same way, and `set +e` still turns it off.
_OVERLOOKED = re.compile(r"&&|(?<![^\s;])!\s")
_FAIL_AGAIN = "(exit $?); "


async def shell_argv(command: str) -> list[str]:
    """Return the arguments that run ``command``. The shell's messages keep their line numbers."""
    if "\n" not in command.strip():
        return [SHELL, "-c", command]
    *lines, last = command.split("\n")
    script, overlooked = "set -e; ", False
    for line in lines:
        script += f"{line}\n"
        overlooked = overlooked or _OVERLOOKED.search(line) is not None
        if overlooked and await _is_complete(script):
            script, overlooked = script + _FAIL_AGAIN, False
    return [SHELL, "-c", script + last]


async def _is_complete(script: str) -> bool:
    """Whether a new command would start here. Only the shell knows its grammar; it runs nothing."""
    with confined(None):
        async with open_process([SHELL, "-nc", f"{{ {script}}}"], cwd="/", env={}) as parser:
            return await parser.wait() == 0
