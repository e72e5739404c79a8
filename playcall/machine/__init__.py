"""A playbook as immutable data, its loader and checks, and a pure transition function."""
