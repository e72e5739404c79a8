"""Abuse playcall, and count from the outside what it loses or leaks."""
