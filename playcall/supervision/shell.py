"""The command line for a script, such that it stops at the first line that fails."""

import re

from playcall.supervision.confinement import confined
from playcall.supervision.process import open_process

SHELL = "/bin/sh"

# `set -e` overlooks a failure before `&&` and after `!`, so in `make && make test` a broken build
# would pass. It does see a subshell that fails in the same way, and `set +e` still turns it off.
_OVERLOOKED = re.compile(r"&&|(?<![^\s;])!\s")
_FAIL_AGAIN = "(exit $?); "
# But `grep -q TODO notes && exit 1` is a guard: it is written to go on when its test fails.
_GUARD = re.compile(r"(?m)^.*&&\s*(\{[^{}]*[\s;])?(exit|return|continue|break)\b[^&|\n]*$")

# Nobody who writes `make test | tee log` means the status of `tee`. Other pipelines are left alone:
# under pipefail, `git log | head` fails and `! git diff | grep -q TODO` may pass, both by SIGPIPE.
_PASSED_ON = re.compile(r"(?<!\|)\|\s*(tee|tail)\b")
_SWITCH = '_pipefail() { set -- $? "$1"; set "$2"o pipefail; return "$1"; }; '  # It keeps `$?`.
# For where `sh` is an older dash, which has no pipefail. The flags make bash behave as that does.
_BASH = ["/bin/bash", "-p", "-O", "xpg_echo", "-O", "inherit_errexit"]


async def shell_argv(command: str) -> list[str]:
    """Return the arguments that run ``command``. The shell's messages keep their line numbers."""
    sets_it_itself = "o pipefail" in command
    switches = not sets_it_itself and _PASSED_ON.search(command) is not None
    needs_bash = (switches or sets_it_itself) and not await _succeeds("-c", "set -o pipefail")
    script = (_SWITCH if switches else "") + ("set -e; " if "\n" in command.strip() else "")
    *lines, last = command.split("\n")
    unfinished = ""
    for line in lines:
        unfinished += f"{line}\n"
        overlooked = _OVERLOOKED.search(_GUARD.sub("", unfinished))
        if (switches or overlooked) and await _is_complete(script + unfinished):
            if switches and _PASSED_ON.search(unfinished):
                script += f"_pipefail -; {unfinished}_pipefail +; "
            else:
                script += unfinished + (_FAIL_AGAIN if overlooked else "")
            unfinished = ""
    if switches and _PASSED_ON.search(unfinished + last):
        script += "_pipefail -; "
    return [*(_BASH if needs_bash else [SHELL]), "-c", script + unfinished + last]


async def _is_complete(script: str) -> bool:
    """Whether a new command would start here. Only the shell knows its grammar; it runs nothing."""
    return await _succeeds("-nc", f"{{ {script}}}")


async def _succeeds(flags: str, script: str) -> bool:
    with confined(None):
        async with open_process([SHELL, flags, script], cwd="/", env={}) as shell:
            return await shell.wait() == 0
