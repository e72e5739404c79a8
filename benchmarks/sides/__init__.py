"""The same work, written once for each framework in the way that its own docs suggest."""
