"""``demo``: a real run in a throw-away repository, with stand-ins for the agents."""


def demo() -> int:
    """Watch a playbook fix a bug. This needs no agent and no key, and leaves your files alone."""
    import trio

    from playcall.cli.commands.demo.main import run_demo

    return trio.run(run_demo)
