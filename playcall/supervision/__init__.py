"""Abort, timeouts, the shield, and process teardown. Nothing here knows about playbooks."""
