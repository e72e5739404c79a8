"""The environment that playcall hands on to the programs that it starts."""

import os

from playcall.supervision.confinement import current_sandbox

# Git sets some of these for its hooks. Whoever inherits them works on the hook's repository or
# index, whatever its own working directory. This is `git rev-parse --local-env-vars`, less the
# settings that CI systems pass (GIT_CONFIG_COUNT and its kind), plus the two for refs.
_GIT_REDIRECTIONS = frozenset(
    (
        *("GIT_DIR", "GIT_COMMON_DIR", "GIT_WORK_TREE", "GIT_IMPLICIT_WORK_TREE", "GIT_INDEX_FILE"),
        *("GIT_OBJECT_DIRECTORY", "GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_CONFIG"),
        *("GIT_GRAFT_FILE", "GIT_SHALLOW_FILE", "GIT_REPLACE_REF_BASE", "GIT_NO_REPLACE_OBJECTS"),
        *("GIT_PREFIX", "GIT_INTERNAL_SUPER_PREFIX", "GIT_NAMESPACE", "GIT_QUARANTINE_PATH"),
    )
)


def inherited_environment() -> dict[str, str]:
    """The current sandbox's variables, or else ours, less those that redirect Git."""
    if sandbox := current_sandbox():
        return dict(sandbox.env)
    return {name: value for name, value in os.environ.items() if name not in _GIT_REDIRECTIONS}
