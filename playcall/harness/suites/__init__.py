"""Public benchmarks, read as they are published and graded in their own ways."""
