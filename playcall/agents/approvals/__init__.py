"""Deciding what an agent may do."""
