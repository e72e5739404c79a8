from tests.cli.conftest import cli, fake

__all__ = ["cli", "fake"]
