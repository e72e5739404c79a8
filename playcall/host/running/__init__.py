"""Running a plan: the tree of playbooks, the calls to agents, and their limits."""
