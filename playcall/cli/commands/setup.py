"""``init``, ``doctor`` and ``completion``: getting a machine ready."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from playcall.cli.app import build_app
from playcall.cli.flags import DEFAULT_CONFIG, AsJson, ConfigFlags
from playcall.cli.terminal import output
from playcall.ports.errors import PlaycallError

_STARTER = """\
# An agent is adapter[:model][@effort], or a block like the one at the end.

# The Captain judges replies, and talks to you in `playcall chat`.
captain: {coder}

# A playbook's role goes to the player of the same name.
players:
  coder: {coder}
  reviewer: {reviewer}

# A player may edit files and commit where it works. To let it run any command unasked:
#  coder:
#    adapter: {coder}
#    permissions: {{allow: ["bash:npm install"], deny: ["bash:git push *"]}}
"""


def init(
    *,
    config: Annotated[Path | None, Parameter(metavar="FILE")] = None,
    json: AsJson = False,
) -> None:
    """Write a config for the agents that are installed. An existing file is never changed.

    Args:
        config: Write this file in place of your own config.
    """
    from playcall.cli.commands.installed import (
        coder_and_reviewer,
        installed_agents,
        no_agent_installed,
    )
    from playcall.host.planning.config import default_config_path

    path = config or default_config_path()
    if path.exists() or path.is_symlink():
        raise PlaycallError(f"{path} exists, and was left as it is; `playcall doctor` checks it")
    if not (agents := installed_agents()):
        raise PlaycallError(no_agent_installed())
    coder, reviewer = coder_and_reviewer(agents)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(mode=0o600, exist_ok=False)  # People put keys in an agent's `env`.
    path.write_text(_STARTER.format(coder=coder, reviewer=reviewer), encoding="utf-8")
    if json:
        players = {"coder": coder, "reviewer": reviewer}
        output.print_json({"config": str(path), "captain": coder, "players": players})
        return
    own = ("--config", path.absolute()) if config else ()
    output.say(f"Wrote {path}: {coder} codes and judges, {reviewer} reviews.")
    output.say("In a Git repository, try:")
    output.say(f"  {output.command_line('run', 'code', 'describe a change here', *own)}")


def doctor(*, files: ConfigFlags = DEFAULT_CONFIG, call: bool = False, json: AsJson = False) -> int:
    """Say what is wrong with the set-up, and how to fix it.

    Args:
        call: Also send each agent one short prompt, which tests its login and costs a little.
    """
    import attrs
    import trio

    from playcall.cli.commands.diagnosis import diagnose
    from playcall.cli.signals import catch_signals

    async def work() -> int:
        with catch_signals() as signals, signals.cancelling():
            findings = await diagnose(files, call=call)
            healthy = all(finding.level != "fault" for finding in findings)
            if json:
                output.print_json({"ok": healthy, "checks": list(map(attrs.asdict, findings))})
            else:
                for finding in findings:
                    output.say(finding.line())
            return output.OK if healthy else output.REFUSED
        return signals.exit_code(output.REFUSED)

    return trio.run(work)


def completion(shell: Literal["bash", "zsh", "fish"], /) -> None:
    """Print the completion script for a shell.

    Args:
        shell: Your shell. In bash, load it with: source <(playcall completion bash)
    """
    print(build_app().generate_completion(shell=shell))
