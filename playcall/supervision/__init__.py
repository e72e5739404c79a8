"""Abort, timeouts, restarts, lanes and process teardown. Nothing here knows about playbooks."""
