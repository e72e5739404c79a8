"""The table of commands. A command's module is imported only when the command is used."""

import difflib
from collections.abc import Sequence

from cyclopts import App, Group, Parameter

from playcall.cli import store_flag

_COMMANDS = {
    "First steps": (
        ("demo", "demo:demo", "Watch a playbook fix a bug. Needs no agent and no key."),
        ("init", "setup:init", "Write a config for the agents that are installed."),
        ("doctor", "setup:doctor", "Say what is wrong with the set-up, and how to fix it."),
        ("list", "catalog:list_playbooks", "List the playbooks that can be run by id."),
        ("completion", "setup:completion", "Print the completion script for a shell."),
    ),
    "Running": (
        ("run", "run:run", "Run a playbook."),
        ("reply", "run:reply", "Answer the question that a session waits on."),
        ("resume", "run:resume", "Continue after a crash, an abort, a failure or a cap."),
        ("fork", "run:fork", "Run a new session from an earlier step of another."),
        ("chat", "chat:chat", "Talk to the Captain, who starts and steers playbooks."),
        ("sessions", "sessions:sessions", "List sessions, the last used first."),
        ("show", "sessions:show", "Explain where a session stands."),
        ("stop", "sessions:stop", "End a session for good, with no model call."),
        ("delete", "deleting:delete", "Remove a session, with its worktrees."),
        ("prune", "deleting:prune", "Remove old sessions."),
    ),
    "Following a run": (
        ("watch", "remote:watch", "Follow a session that another process runs."),
        ("steer", "remote:steer", "Give an agent a word of guidance."),
        ("approve", "remote:approve", "Answer an agent's request for permission."),
        ("abort", "remote:abort", "Stop a running session, so that it can be resumed."),
        ("serve", "serve:serve", "Show and direct the sessions in a browser."),
    ),
    "Running as a service": (
        ("submit", "workers:submit", "Queue a run for a worker."),
        ("worker", "workers:worker", "Run what is queued, due, or left by a process that died."),
    ),
    "Writing playbooks": (
        ("check", "catalog:check", "Find the faults in a playbook."),
        ("graph", "authoring:graph", "Draw a playbook."),
        ("replay", "authoring:replay", "Run a playbook against a recorded trace."),
        ("compile", "authoring:compile_prose", "Turn a workflow in prose into a playbook."),
        ("schema", "authoring:schema", "Print a JSON Schema for an editor."),
    ),
    "Evaluating": (
        ("eval", "evaluation:evaluate", "Run a lab's trials and keep the evidence."),
        ("rescore", "evaluation:rescore", "Check and score a run's work again, with no agent."),
        ("report", "evaluation:report", "Summarise an evaluation, or compare several."),
        ("verify", "evaluation:verify", "Check an evaluation's evidence."),
        ("export", "export:export", "Write SWE-bench predictions or ATIF trajectories."),
    ),
}


def build_app(chosen: Sequence[str] = ()) -> App:
    """The ``chosen`` command has its whole docstring as its help, and the others a summary."""
    app = App(
        name="playcall",
        help="Run playbooks: state machines that direct AI coding agents.",
        version=_version,
        default_parameter=Parameter(negative=(), show_default=False, json_list=False),
        help_epilogue=store_flag.HELP,
        help_format="plaintext",
        print_error=False,
        exit_on_error=False,
        suppress_keyboard_interrupt=False,
        result_action="return_int_as_exit_code_else_zero",
    )
    for rank, (title, commands) in enumerate(_COMMANDS.items()):
        group = Group(title, sort_key=rank)
        for place, (name, function, summary) in enumerate(commands):
            path = f"{__package__}.commands.{function}"
            about = None if name in chosen else summary
            app.command(path, name=name, help=about, group=group, sort_key=place)
    app["--help"].group = app["--version"].group = Group("Options", sort_key=len(_COMMANDS))
    return app


def unknown_command(word: str) -> str:
    """Cyclopts would import every command to word this."""
    names = [name for commands in _COMMANDS.values() for name, _, _ in commands]
    near = difflib.get_close_matches(word.lower(), names, n=1)
    return f'Unknown command "{word}".' + (f' Did you mean "{near[0]}"?' if near else "")


def _version() -> str:
    import importlib.metadata

    return f"playcall {importlib.metadata.version('playcall')}"
