"""The arguments that the three benchmark commands share."""

import argparse
from collections.abc import Collection
from pathlib import Path

from benchmarks.runner import SCRATCH


def parser_for(module: str, about: str | None, names: Collection[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(f"python -m {module}", description=about)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of: {', '.join(names)}")
    parser.add_argument("--quick", action="store_true", help="at a small size, as a check")
    results = SCRATCH / f"{module.partition('.')[2] or 'results'}.json"
    parser.add_argument("--json", type=Path, default=results, help="where the results go")
    parser.add_argument("--publish", action="store_true", help="rewrite the figures in docs/")
    return parser


def parsed(
    parser: argparse.ArgumentParser, words: list[str], names: Collection[str], *narrowing: str
) -> argparse.Namespace:
    """Parse and check. ``narrowing`` names further options that make a run less than full."""
    arguments = parser.parse_args(words)
    if unknown := set(arguments.rows) - set(names):
        parser.error(f"no row is called {min(unknown)}; choose from {', '.join(names)}")
    narrowed = any(getattr(arguments, name) != parser.get_default(name) for name in narrowing)
    if arguments.publish and (arguments.rows or arguments.quick or narrowed):
        parser.error("--publish needs a full run")
    return arguments
