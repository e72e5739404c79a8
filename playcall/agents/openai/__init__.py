"""The adapter for OpenAI-compatible chat endpoints."""
