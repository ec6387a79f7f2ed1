"""The command line. Each command is a module that parses and prints, and imports the library only when run."""

import importlib
import sys

import typer

from hardware.errors import InputError
from hwnas.cli.console import stderr
from hwnas.cli.text import printable

COMMANDS = ("search", "train", "evaluate", "predict", "data", "profile", "devices", "sample", "calibrate", "table")

app = typer.Typer(
    help="Search, train and cost detectors for edge NPUs.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _name in COMMANDS:
    app.command(_name)(getattr(importlib.import_module(f"hwnas.cli.{_name}"), _name))


def main() -> None:
    try:
        app()
    except InputError as error:
        stderr.print(f"error: {printable(error)}", soft_wrap=True)
        sys.exit(2)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        stderr.print(f"error: {place}{error.strerror or error}. Mend that and repeat the command.", soft_wrap=True)
        sys.exit(2)
