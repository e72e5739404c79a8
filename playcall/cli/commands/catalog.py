"""``check`` and ``list``: looking at playbooks without running them."""

from playcall._wording import counted
from playcall.cli.flags import DEFAULT_CONFIG, AsJson, ConfigFlags, PlaybookName
from playcall.cli.terminal import output


def check(
    playbook: PlaybookName, /, *, files: ConfigFlags = DEFAULT_CONFIG, json: AsJson = False
) -> None:
    """Find the faults in a playbook and in those that it calls. This needs no agent."""
    from playcall.host.planning.library import Source, locate
    from playcall.host.planning.prepare import survey
    from playcall.host.running.visits import loop_warnings
    from playcall.machine.conditions import prose_as_boolean
    from playcall.machine.prompts import statements_as_text

    plan = survey(playbook, files.load(partly=True))
    warnings = [str(warning) for warning in loop_warnings(plan)]
    for entry in plan.entries.values():
        source = Source(entry.playbook, entry.path)
        doubts = *prose_as_boolean(entry.playbook), *statements_as_text(entry.playbook)
        warnings += [str(locate(fault, source)) for fault in doubts]
    for warning in warnings:
        output.warn(warning)
    found = plan.playbook
    calls = [name for name in plan.entries if name != found.id]
    if json:
        facts = {"states": list(found.states), "roles": list(found.roles), "calls": calls}
        output.print_json({"playbookId": found.id, **facts, "warnings": warnings})
        return
    lists = {"roles": found.roles, "calls": calls}
    more = "".join(f"; {label} {', '.join(names)}" for label, names in lists.items() if names)
    output.say(f"{playbook} has no faults: {counted(len(found.states), 'state')}{more}")


def list_playbooks(*, files: ConfigFlags = DEFAULT_CONFIG, json: AsJson = False) -> None:
    """List the playbooks that can be run by id: those in the config, and the built-in ones."""
    from playcall.files import ValidationError
    from playcall.host.planning.library import find_playbook, playbook_ids

    config, sources, broken = files.load(partly=True), [], {}
    for name in playbook_ids(config):
        try:
            sources.append(find_playbook(name, config))
        except ValidationError as error:
            broken[name] = error
    if not sources:
        raise next(iter(broken.values()))
    for name, why in broken.items():
        output.warn(f"{name} is left out: {why}")
    if json:
        playbooks = [
            {
                "playbookId": it.playbook.id,
                "description": it.playbook.description,
                "roles": list(it.playbook.roles),
                "options": dict(it.playbook.options),
                "source": it.reference or str(it.path),
                "builtin": it.builtin,
            }
            for it in sources
        ]
        output.print_json(
            {"playbooks": playbooks, "broken": {k: str(v) for k, v in broken.items()}}
        )
        return
    rows = [
        (it.playbook.id, ", ".join(it.playbook.roles), it.playbook.description or "")
        for it in sources
    ]
    output.print_table(("PLAYBOOK", "ROLES", "DESCRIPTION"), rows)
