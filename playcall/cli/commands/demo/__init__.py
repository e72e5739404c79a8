"""``demo``: a real run in a throw-away repository, with stand-ins for the agents."""


def demo() -> int:
    """Watch a bug being fixed, and a fan-out landing. This needs no agent and no key."""
    import trio

    from playcall.cli.commands.demo.main import run_demo

    return trio.run(run_demo)
