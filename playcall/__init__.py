"""Run playbooks: state machines that direct AI coding agents."""
