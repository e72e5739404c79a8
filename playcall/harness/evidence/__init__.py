"""The run directory: what is kept of each participant, and how it is read."""
