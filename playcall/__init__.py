"""Run playbooks: state machines that direct AI coding agents."""

import lazy_loader

# The public names are in __init__.pyi. Each is imported when first used, so that a command such
# as `playcall --help` does not wait for the runtime.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
