"""Arguments and options that several commands share."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from .option_groups import Group

if TYPE_CHECKING:
    from ..common.preprocessing import Preprocessing

Model = Annotated[str, typer.Argument(metavar="MODEL", help="A model file, or zoo:NAME for a shipped one.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object on stdout.")]
Force = Annotated[
    bool, typer.Option("--force", help="Also replace files beside the output that edgesmith did not write.")
]
Calibration = Annotated[
    Path | None, typer.Option(metavar="DATA", help="Quantize a float model on the way, with these samples.")
]
Labels = Annotated[Path | None, typer.Option(help="Class names, one a line.")]
Image = Annotated[Path | None, typer.Option(help="A picture to embed as the sample input.")]
Port = Annotated[str | None, typer.Option(help="Serial port or pyserial URL.")]
Baud = Annotated[int, typer.Option(min=50, help="The rate of the board's console.")]
Board = Annotated[str, typer.Option(help="A board's name, or your own board file (.toml).")]
# Repeated from the stages, which --help must not import.
DEFAULT_BOARD, DEFAULT_BAUD = "mimxrt1060-evk", 115200


def _preprocessing(
    mean: Annotated[
        str | None,
        typer.Option(help="The model takes (x - mean) / std. One value, or one for each channel: 1,2,3."),
    ] = None,
    std: Annotated[str | None, typer.Option(help="See --mean.")] = None,
    bgr: Annotated[bool, typer.Option("--bgr", help="The model takes blue, green, red.")] = False,
) -> "Preprocessing | None":
    from ..common.preprocessing import Preprocessing

    return Preprocessing.from_options(mean, std, bgr)


MeanStdBgr = Annotated["Preprocessing | None", Group(_preprocessing)]


def byte_count(text: str) -> int:
    """Parse 65536, 65,536, 64K or 0.5 MiB."""
    match = re.fullmatch(
        r"(\d+(?:\.\d+)?) *(?:([km])i?)?b?", re.sub(r"[,_](?=\d{3})", "", text.strip().lower())
    )
    if not match:
        raise typer.BadParameter(f"{text!r} is not a size. Write it as 65536, 64K or 1M.")
    return int(float(match[1]) * {None: 1, "k": 1 << 10, "m": 1 << 20}[match[2]])


Ram = Annotated[
    int | None,
    typer.Option(
        metavar="BYTES",
        parser=byte_count,
        help="Be as fast as fits this working memory (data and stack), such as 48K.",
    ),
]
MaxRam = Annotated[
    int | None,
    typer.Option(
        metavar="BYTES",
        parser=byte_count,
        help="Be as fast as fits this RAM, copied code and weights included. Exit with 1 if none fits.",
    ),
]
WeightsInFlash = Annotated[bool, typer.Option("--weights-in-flash", help="Copy no weights to RAM.")]
