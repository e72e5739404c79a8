"""A stored session's past: its steps, what each did to the files, and forks from them."""
