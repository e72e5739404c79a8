"""``graph``, ``replay``, ``compile`` and ``schema``: the commands for writing playbooks."""

from json import dumps
from pathlib import Path
from typing import Annotated, Literal, TypeAlias

from cyclopts import Parameter, validators

from playcall._wording import counted, visible
from playcall.cli.flags import DEFAULT_CONFIG, AsJson, ConfigFlags, MaxUsd, PlaybookName
from playcall.cli.terminal import output
from playcall.ports.errors import PlaycallError

OutFile: TypeAlias = Annotated[Path | None, Parameter(["--out", "-o"], metavar="FILE")]


def graph(
    playbook: PlaybookName, /, *, out: OutFile = None, files: ConfigFlags = DEFAULT_CONFIG
) -> None:
    """Draw a playbook. Without --out, this prints a Mermaid flowchart.

    Args:
        out: Write a picture to FILE.svg, or the flowchart to FILE.mmd.
    """
    from playcall.host.planning.library import find_playbook
    from playcall.machine.graph import mermaid

    if out and out.suffix.lower() not in (".svg", ".mmd"):
        raise PlaycallError(f"--out {out}: the name must end in .svg (a picture) or .mmd (Mermaid)")
    found = find_playbook(playbook, files.load(partly=True)).playbook
    if out is None:
        output.say(mermaid(found).rstrip())
        return
    from playcall.pages import picture

    text = picture(found) if out.suffix.lower() == ".svg" else mermaid(found)
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text(text, encoding="utf-8")
    output.note(f"Wrote {out}")


def replay(
    playbook: PlaybookName,
    trace: Path,
    /,
    *,
    files: ConfigFlags = DEFAULT_CONFIG,
    json: AsJson = False,
) -> int:
    """Run a playbook against a recorded trace, and name the first step that differs.

    No agent is called and no script runs.

    Args:
        trace: A file that `run --trace` or `show --trace` wrote.
    """
    from playcall import testing

    try:
        steps = testing.replay(playbook, trace, config=files.load(partly=True))
    except testing.Divergence as divergence:
        if json:
            output.print_json({"matches": False, "difference": divergence.to_json()})
        else:
            output.say(f"✗ {visible(str(divergence))}")
        return output.FAILED
    if json:
        output.print_json({"matches": True, "steps": steps})
    else:
        output.say(f"✓ {playbook} matches the trace: {counted(steps, 'step')}.")
    return output.OK


def compile_prose(
    file: Path,
    /,
    *,
    out: OutFile = None,
    force: bool = False,
    agent: Annotated[str | None, Parameter(metavar="AGENT")] = None,
    rounds: Annotated[int, Parameter(metavar="N", validator=validators.Number(gt=0, lte=100))] = 3,
    max_usd: MaxUsd = None,
    files: ConfigFlags = DEFAULT_CONFIG,
    json: AsJson = False,
) -> int:
    """Have an agent turn a workflow in prose into a playbook. Nothing that it writes is run.

    Args:
        file: The workflow, as text or Markdown.
        out: Where the playbook goes. The default is FILE with the suffix .yaml.
        force: Replace that file if it exists.
        agent: A player of the config, or adapter[:model][@effort].
            The default is the player `author`, else the Captain, else the first player.
        rounds: The most drafts to ask for. The default is 3.
    """
    import trio

    from playcall.cli.commands.compiling import Compilation

    target = out or file.parent / f"{file.stem}.yaml"
    compilation = Compilation(source=file, target=target, config=files.load(), force=force)
    return trio.run(compilation.run, agent, rounds, max_usd, json)


def schema(kind: Literal["playbook", "config", "lab"], /) -> None:
    """Print a JSON Schema, with which an editor completes and checks a file as you type.

    Args:
        kind: The kind of file.
    """
    from playcall.cli.commands.schemas import schema_of

    output.say(dumps(schema_of(kind), indent=2))
