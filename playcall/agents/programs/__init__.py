"""Starting an agent's program, and talking to it."""
