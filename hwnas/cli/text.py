"""Text from strangers' files, made safe for a terminal."""

from collections.abc import Iterable

from hwnas.cli.console import stderr


def printable(text: object) -> str:
    """`text` with its control characters spelt out, so that a name cannot steer the terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(text))


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        stderr.print(f"warning: {printable(warning)}", soft_wrap=True)
