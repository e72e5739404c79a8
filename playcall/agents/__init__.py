"""Adapters for real agents, with the approvals, usage and redaction that they share."""
