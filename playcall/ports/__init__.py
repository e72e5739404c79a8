"""The contract between a session and its host: ports, values and errors."""
