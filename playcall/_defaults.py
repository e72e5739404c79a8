"""Defaults of the library that ``--help`` shows, which it must do without importing the engine."""

SESSIONS_LISTED = 20
WORKER_CONCURRENCY = 8
WORKER_GRACE = 25
"""Seconds that a drain allows. Kubernetes kills a pod 30 seconds after its SIGTERM."""
