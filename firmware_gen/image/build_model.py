"""`edgesmith build`, from files to files."""

from pathlib import Path

from ...common.console import progress
from ...common.files import protect_users_file, refuse_overwrite
from ...common.preprocessing import Preprocessing
from ...convert.loading import load_graph
from ..application.sources import application
from ..targets.board import DEFAULT_BOARD, BoardSpec, load_board
from .build import build_firmware
from .firmware import Firmware, is_our_firmware, output_paths


def build_model(
    model: str | Path,
    output: Path,
    *,
    labels: Path | None = None,
    image: Path | None = None,
    board: str | Path | BoardSpec = DEFAULT_BOARD,
    calibration: Path | None = None,
    preprocessing: Preprocessing | None = None,
    weights_in_flash: bool = False,
    ram_image: bool = False,
    ram_limit: int | None = None,
    force: bool = False,
) -> Firmware:
    """Write `output`, a .bin, with an .elf and a .hex beside it."""
    inputs = [model, labels, image, calibration, None if isinstance(board, BoardSpec) else board]
    for path in output_paths(output):
        refuse_overwrite(path, inputs)
        if path != output:
            protect_users_file(path, force, is_our_firmware)
    spec = load_board(board)
    graph = load_graph(model, calibration, preprocessing)
    sources = application(graph, labels, image)
    with progress("Building"):
        firmware = build_firmware(
            graph, sources, spec, weights_in_flash=weights_in_flash, ram_image=ram_image, ram_limit=ram_limit
        )
    firmware.write(output)
    return firmware
