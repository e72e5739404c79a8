"""A session as data: snapshots for a host to keep, and checkpoints for a store."""
