"""The built-in actors that work in a folder or a terminal."""
