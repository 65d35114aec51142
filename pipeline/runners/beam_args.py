"""Reads Beam's options without importing Beam, so that mistakes show at once."""

import argparse
from collections.abc import Sequence


def peek(args: Sequence[str], name: str) -> str | None:
    """Returns the last value of `--name`, which is empty if the flag was given with none."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument(f"--{name}", dest="value", nargs="?", const="")
    value: str | None = parser.parse_known_args(args)[0].value
    return value
