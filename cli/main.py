"""The entry point. Command modules import their work late, so that --help is quick."""

import sys

import typer

from ..common.errors import EdgesmithError
from . import boards, compiler, conversion, eiq, firmware, perf, render, scans, site_progress, training

app = typer.Typer(
    help="Take a trained network to an NXP i.MX RT1060.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for module in (firmware, compiler, conversion, eiq, boards, training, scans, site_progress, render, perf):
    app.add_typer(module.app)


def main() -> None:
    try:
        app()
    except EdgesmithError as error:
        sys.exit(f"error: {error.cause}\n{error.remedy}")
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        sys.exit(f"error: {place}{error.strerror or error}.\nCheck the path, its permissions and free space.")
