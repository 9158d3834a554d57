"""The entry point. Command modules import their work late, so that --help is quick."""

import gc
import io
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from ..common.errors import EdgesmithError
from . import (
    adaptation,
    boards,
    compiler,
    conversion,
    eiq,
    firmware,
    inspection,
    perf,
    render,
    results,
    scans,
    site_progress,
    training,
    tuning,
)

GC_ALLOCATIONS = 5000  # between collections; at the default of 700 they take a fifteenth of a build
TOPICS = {
    "Start here": ("demo",),
    "1. Get an int8 model": ("convert", "adapt", "train", "tune"),
    "2. Try it, with no board": ("inspect", "run", "validate", "profile"),
    "3. Make code or firmware": ("compile", "header", "build"),
    "4. Put it on a board": ("boards", "ports", "flash", "monitor", "selftest", "board"),
    "Construction sites": ("scenes", "segment", "progress"),
    "Volumes": ("render", "view", "perf"),
}


class ByTopic(TyperGroup):
    """Lists the commands in the order of the work, each with its whole first sentence."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        for topic, names in TOPICS.items():
            with formatter.section(topic):
                formatter.write_dl(
                    [(name.ljust(8), self.commands[name].get_short_help_str(200)) for name in names]
                )


app = typer.Typer(
    cls=ByTopic,
    help="Take a trained network to an NXP i.MX RT1060, or another Cortex-M board.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # importing Rich would double the time of --help
)
for module in (
    firmware,
    inspection,
    compiler,
    conversion,
    adaptation,
    eiq,
    boards,
    results,
    training,
    tuning,
    scans,
    site_progress,
    render,
    perf,
):
    app.add_typer(module.app)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"edgesmith {version('edgesmith')}")
        raise typer.Exit


@app.callback()
def before_any_command(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # a pipe on Windows could not take every label
    gc.set_threshold(GC_ALLOCATIONS)
    try:
        app()
    except EdgesmithError as error:
        sys.exit(f"error: {error.cause}\n{error.remedy}")
    except OSError as error:
        path = error.filename2 or error.filename  # of a rename, the output and not its draft
        sys.exit(
            f"error: {f'{path}: ' if path else ''}{error.strerror or error}.\n"
            "Check the path, its permissions and free space, and that no other program has it open."
        )
    finally:
        gc.freeze()  # collecting a framework's objects on the way out takes up to a second
