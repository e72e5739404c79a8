"""The session: its boundaries, its tree of tasks, its emissions and its control surface."""
