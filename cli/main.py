"""The entry point. Command modules import their work late, so that --help is quick."""

import io
import sys

import typer

from ..common.errors import EdgesmithError
from . import (
    boards,
    compiler,
    conversion,
    eiq,
    firmware,
    inspection,
    perf,
    render,
    scans,
    site_progress,
    training,
)

app = typer.Typer(
    help="Take a trained network to an NXP i.MX RT1060.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for module in (
    firmware,
    inspection,
    compiler,
    conversion,
    eiq,
    boards,
    training,
    scans,
    site_progress,
    render,
    perf,
):
    app.add_typer(module.app)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # a pipe on Windows could not take every label
    try:
        app()
    except EdgesmithError as error:
        sys.exit(f"error: {error.cause}\n{error.remedy}")
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        sys.exit(f"error: {place}{error.strerror or error}.\nCheck the path, its permissions and free space.")
