"""Build the demo's firmware, boot it on the virtual board, read its UART and send it pictures."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from rich.console import Console

from ...common.console import stderr
from ...common.files import optional_path, protect_users_file, refuse_overwrite, write_files
from ...common.zoo import resolve_model
from ...convert.loading import load_graph
from ...firmware_gen.application.sources import application
from ...firmware_gen.image.build import build_firmware
from ...firmware_gen.image.firmware import is_our_firmware, output_paths
from ...tasks.runs import Runs
from ...tasks.task import Task
from ..board import Board
from ..connect import VIRTUAL_TIMEOUTS
from ..monitor.log_parser import Inference
from ..monitor.watch import monitor
from ..virtual.server import virtual_port
from . import SAMPLES

MODEL = "zoo:demo"
FIRMWARE = "demo.bin"
EMBEDDED_SAMPLE = SAMPLES / "star" / "0.png"


@dataclass(frozen=True)
class Demo:
    label: str
    score: float
    ms: float
    estimated: bool
    answers: dict[str, str]  # for each sample picture sent over the UART
    memory: dict[str, int]


def run_demo(
    image: str | Path | None = None,
    output: str | Path | None = None,
    console: Console = stderr,
    force: bool = False,
) -> Demo:
    """`image` replaces the embedded picture. `output` is a folder in which to keep the files."""
    image, output = Path(image or EMBEDDED_SAMPLE), optional_path(output)
    samples = {path.relative_to(SAMPLES).as_posix(): path for path in sorted(SAMPLES.glob("*/*.png"))}
    copies = _copies(samples, output, image, force) if output is not None else {}
    graph = load_graph(MODEL)
    task = Task.of(graph)
    labels = task.output.labels
    shown = image if image != EMBEDDED_SAMPLE else f"a picture of a {image.parent.name}"

    console.print(f"1. Building firmware from {MODEL} ({', '.join(labels)}) and {shown}", style="bold")
    firmware = build_firmware(graph, application(graph, image))
    console.out(firmware.memory_table(), highlight=False)
    if output is not None:
        firmware.write(output / FIRMWARE)
        write_files(copies)

    console.print(
        f"\n2. Booting those {len(firmware.binary):,} bytes on the virtual board. Its UART:", style="bold"
    )
    with virtual_port(firmware.binary) as port:
        latest = monitor(port, count=1, timeout=VIRTUAL_TIMEOUTS.run, raw=True, console=console).latest
        if not isinstance(latest, Inference):  # the monitor ends quietly on Ctrl-C
            raise KeyboardInterrupt
        console.print("\n3. Sending it more pictures over the UART", style="bold")
        answers = {}
        with Board(port, graph, timeouts=VIRTUAL_TIMEOUTS) as board:
            for name, path in samples.items():
                (batch,) = task.input.read(path)
                inputs = task.input.encode(batch)
                runs = Runs(batch, inputs, [np.asarray(board.infer(inputs[0][0]))[None]])
                answers[name] = task.output.summarise(task.decoded(runs))["label"]
                console.out(f"{name:<16} {answers[name]}", highlight=False)

    console.print("\nNext, with your own model:", style="bold")
    console.out("edgesmith profile model.tflite\nedgesmith build model.tflite -o fw.bin", highlight=False)
    return Demo(latest.label, latest.score, latest.ms, True, answers, dict(firmware.memory))


def _copies(samples: dict[str, Path], output: Path, image: Path, force: bool) -> dict[Path, bytes]:
    """The model and the pictures to keep in `output`, once it is clear that nothing there would be lost."""
    copies = {output / "pictures" / name: path.read_bytes() for name, path in samples.items()}
    copies[output / "demo.tflite"] = resolve_model(MODEL).read_bytes()
    for target, content in copies.items():
        refuse_overwrite(target, [image])
        protect_users_file(target, force, content.__eq__)
    for target in output_paths(output / FIRMWARE):
        protect_users_file(target, force, is_our_firmware)
    return copies
