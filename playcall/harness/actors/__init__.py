"""The contract of an actor, what records its work, and the built-in ones that run agents."""
