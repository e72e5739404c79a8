"""The command line for a script, such that it stops at the first line that fails."""

import re

from playcall.supervision.shell_syntax import split_script, succeeds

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
_PIPEFAIL = "set -o pipefail"
# For where `sh` is an older dash, which has no pipefail. The flags make bash behave as that does.
_BASH = ["/bin/bash", "-p", "-O", "xpg_echo", "-O", "inherit_errexit"]


async def shell_argv(command: str) -> list[str]:
    """Return the arguments that run ``command``. The shell's messages keep their line numbers."""
    sets_it_itself = "o pipefail" in command
    switches = not sets_it_itself and _PASSED_ON.search(command) is not None
    needs_bash = (switches or sets_it_itself) and not await succeeds(SHELL, "-c", _PIPEFAIL)
    shell = _BASH if needs_bash else [SHELL]
    script = [_SWITCH if switches else "", "set -e; " if "\n" in command.strip() else ""]
    *parts, last = await split_script(command, shell[0], after=None if switches else _OVERLOOKED)
    for part in parts:
        if switches and _PASSED_ON.search(part):
            script += "_pipefail -; ", part, "_pipefail +; "
        else:
            script += part, _FAIL_AGAIN if _OVERLOOKED.search(_GUARD.sub("", part)) else ""
    if switches and _PASSED_ON.search(last):
        script.append("_pipefail -; ")
    return [*shell, "-c", "".join([*script, last])]
