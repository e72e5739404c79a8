"""Sandboxes that are containers, made through the Docker or Podman command."""
