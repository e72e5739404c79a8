"""What a step did to a Git repository. It knows no playbooks."""

from playcall.git.runner import Command, GitRunner, Output

__all__ = ["Command", "GitRunner", "Output"]
