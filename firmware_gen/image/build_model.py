"""`edgesmith build`, from files to files."""

from pathlib import Path

from ...common.console import progress
from ...common.errors import EdgesmithError
from ...common.files import protect_users_file, refuse_overwrite
from ...common.preprocessing import Preprocessing
from ...convert.loading import load_graph
from ...tasks.options import TaskOptions
from ...tasks.task import Task
from ..application.mlperf import mlperf_application
from ..application.sources import application
from ..targets.board import DEFAULT_BOARD, BoardSpec, load_board
from ..targets.imxrt.boot_image import cannot_boot
from .build import build_firmware
from .firmware import Firmware, is_our_firmware, output_paths


def build_model(
    model: str | Path,
    output: str | Path,
    *,
    labels: str | Path | None = None,
    sample: str | Path | None = None,
    image: str | Path | None = None,
    task: TaskOptions | str | None = None,
    board: str | Path | BoardSpec = DEFAULT_BOARD,
    calibration: str | Path | None = None,
    preprocessing: Preprocessing | None = None,
    weights_in_flash: bool = False,
    run_from_ram: bool = False,
    ram: int | None = None,
    max_ram: int | None = None,
    mlperf: bool = False,
    force: bool = False,
) -> Firmware:
    """Write `output`, a .bin, with an .elf and a .hex beside it.

    `sample` is the file that the firmware runs on by itself. `image` is another name for it.
    """
    output, given = Path(output), sample or image
    sample = None if given is None else Path(given)
    if run_from_ram and max_ram is not None:
        raise EdgesmithError("--max-ram cannot hold an image that lies in RAM as a whole.", "Leave one out.")
    if mlperf and sample:
        raise EdgesmithError("MLPerf's runner sends its own samples.", "Leave out --sample.")
    inputs = [model, labels, sample, calibration, None if isinstance(board, BoardSpec) else board]
    for path in output_paths(output):
        refuse_overwrite(path, inputs)
        if path != output:
            protect_users_file(path, force, is_our_firmware)
    spec = load_board(board)
    if spec.chip.imxrt is None:
        raise cannot_boot(spec)
    graph = load_graph(model, calibration, preprocessing, task=task, labels=labels, data=sample)
    sources = mlperf_application(graph) if mlperf else application(graph, sample)
    Task.of(graph).tell()
    with progress("Building"):
        firmware = build_firmware(
            graph,
            sources,
            spec,
            weights_in_flash=weights_in_flash,
            ram_image=run_from_ram,
            ram=ram,
            max_ram=max_ram,
            profile=not mlperf,
        )
    if max_ram is not None and firmware.ram_bytes > max_ram:
        raise EdgesmithError(
            f"{graph.name} needs {firmware.ram_bytes:,} bytes of RAM, over --max-ram {max_ram:,}.",
            "Raise the limit, or shrink the model's input or its widest layers.",
        )
    firmware.write(output)
    return firmware
