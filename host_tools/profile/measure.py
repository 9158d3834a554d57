"""Run a model on a board, and gather its profile."""

import json
import os
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ...common.console import progress
from ...common.errors import EdgesmithError
from ...common.files import optional_path, refuse_overwrite, write_files
from ...common.preprocessing import Preprocessing
from ...convert.describing import Labels
from ...convert.graph.ir import Graph, Tensor
from ...convert.graph.operators.definition import count_macs
from ...convert.loading import load_graph
from ...firmware_gen.application.server import code_checksum, task_checksums
from ...firmware_gen.application.sources import application
from ...firmware_gen.costs import LayerCost
from ...firmware_gen.elf import ELF_MAGIC
from ...firmware_gen.image.build import build_firmware
from ...firmware_gen.image.firmware import Firmware
from ...firmware_gen.targets.board import DEFAULT_BOARD, BoardSpec
from ...firmware_gen.targets.imxrt.boot_header import FCB_TAG
from ...tasks.options import TaskOptions
from ...tasks.outputs import Classes, Raw
from ...tasks.runs import Batch
from ...tasks.task import Task
from ..board import Board, Run
from ..connect import start_virtual
from ..ports import DEFAULT_BAUD, VIRTUAL
from .aside import started_aside
from .page import profile_page
from .record import LayerProfile, LeastRam, Placed, Profile, Step, read_profile

WORTH_A_PROCESS_MACS = 5_000_000  # below this, starting Python takes much of what overlapping would save
COLD_START_MACS = 50_000_000  # from here on, filling the caches is too small a part of a run to warm them up


def profile_model(
    model: str | Path,
    port: str | None = None,
    *,
    board: str | Path = DEFAULT_BOARD,
    baud: int = DEFAULT_BAUD,
    ram: int | None = None,
    max_ram: int | None = None,
    weights_in_flash: bool = False,
    least_ram: bool = True,
    calibration: str | Path | None = None,
    preprocessing: Preprocessing | None = None,
    labels: Labels | None = None,
    task: TaskOptions | str | None = None,
    sample: str | Path | None = None,
) -> Profile:
    """Measured on the board at `port`, which must hold this model, or else estimated on the virtual board.

    With `least_ram`, an estimate also gives the time of the build that takes the least RAM.
    `sample` is a file to time it on, since a decoder's time depends on what it finds.
    """
    graph = load_graph(model, calibration, preprocessing, task=task, labels=labels, data=sample)
    batch = None if sample is None else Task.of(graph).input.read(Path(sample))[0]
    build = partial(_build, graph, board, weights_in_flash=weights_in_flash)
    with progress(f"Profiling {graph.name}"):
        if port is None or port == VIRTUAL:
            second = partial(_least_ram, graph, board, weights_in_flash, batch) if least_ram else lambda: None
            overlaps = least_ram and _macs(graph) >= WORTH_A_PROCESS_MACS and (os.cpu_count() or 1) > 1
            with started_aside(second) if overlaps else nullcontext(second) as least:
                return replace(_estimate(build(ram=ram, max_ram=max_ram), batch), least_ram=least())
        with Board(port, graph, baud=baud) as device:
            if device.description.costs:
                return _of_project(graph, device, batch)
            for limit in dict.fromkeys([max_ram, None]):  # as a gate, it need not have shaped the build
                firmware = build(ram=ram, max_ram=limit)
                if device.description.code_checksum == code_checksum(firmware.model):
                    return _measure(firmware, device, batch)
    raise EdgesmithError(
        f"The board holds {graph.name} compiled with other options, or by another version.",
        "Give the --ram, --max-ram and --weights-in-flash that it was built with, or build and flash again.",
    )


def estimate_graph(
    graph: Graph, board: str | Path | BoardSpec = DEFAULT_BOARD, max_ram: int | None = None
) -> Profile:
    return _estimate(_build(graph, board, max_ram=max_ram))


def is_firmware(source: str | Path) -> bool:
    """By its contents, since MCUXpresso calls it .axf and others give it no suffix."""
    if not Path(source).is_file():
        return False
    with Path(source).open("rb") as file:
        start = file.read(len(ELF_MAGIC))
    if start == FCB_TAG or Path(source).suffix.lower() == ".hex":
        raise EdgesmithError(f"{source} is an image, which names no functions.", "Give the .elf beside it.")
    return start == ELF_MAGIC


def _macs(graph: Graph) -> int:
    return sum(map(count_macs, graph.ops))


def _build(graph: Graph, board: str | Path | BoardSpec, **limits: Any) -> Firmware:
    """The firmware's run on its own sample is what warms the caches."""
    sources = application(graph, runs_sample=_macs(graph) < COLD_START_MACS)
    return build_firmware(graph, sources, board, **limits)


def _estimate(firmware: Firmware, batch: Batch | None = None) -> Profile:
    with start_virtual(firmware) as device:
        return _measure(firmware, device, batch)


def _least_ram(graph: Graph, board: str | Path, weights_in_flash: bool, batch: Batch | None) -> LeastRam:
    least = _estimate(_build(graph, board, weights_in_flash=weights_in_flash, max_ram=0), batch)
    return LeastRam(least.ram_bytes, least.cycles, least.ms)


def _measure(firmware: Firmware, device: Board, batch: Batch | None) -> Profile:
    run, steps = _timed(firmware.model.graph, device, batch)
    return replace(_assemble(firmware, run, device.clock_hz), steps=steps)


def _of_project(graph: Graph, device: Board, batch: Batch | None) -> Profile:
    """The user's own project tells its model's costs. What the rest of it takes is not known."""
    run, steps = _timed(graph, device, batch)
    costs = device.description.costs
    try:
        layers = _layers([LayerCost(**layer) for layer in costs["layers"]], run, device.clock_hz)
        placed = [
            Placed(region, *part) for region, parts in costs["placement"].items() for part in parts.items()
        ]
        sizes = {key: int(costs[key]) for key in ("ram_bytes", "working_ram_bytes", "flash_bytes")}
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise EdgesmithError(
            "The board's server is from another version of edgesmith.", "Compile the model again."
        ) from error
    return Profile(
        model=graph.name,
        board="your own project",
        clock_mhz=device.clock_hz / 1e6,
        estimated=run.estimated,
        cycles=run.cycles,
        ms=run.ms,
        macs=sum(layer.macs for layer in layers),
        ram_bytes=sizes["ram_bytes"],
        working_ram_bytes=sizes["working_ram_bytes"],
        flash_bytes=sizes["flash_bytes"],
        layers=layers,
        memory={region: sum(parts.values()) for region, parts in costs["placement"].items()},
        region_sizes={},
        placement=placed,
        buffers=[],
        steps=steps,
    )


def _timed(graph: Graph, device: Board, batch: Batch | None) -> tuple[Run, list[Step]]:
    task, steps = Task.of(graph), []
    stream_checksum, decoder_checksum = task_checksums(task)

    def add_step(name: str, kind: str, cycles: int, ram_bytes: int) -> None:
        steps.append(Step(name, kind, cycles, 1000 * cycles / device.clock_hz, ram_bytes))

    if task.stream and device.description.stream_checksum == stream_checksum:
        signal = task.stream.typical_signal()
        signal = signal if batch is None or batch.signal is None else batch.signal[: len(signal)]
        # The last: a window that overlaps the one before has less that is new.
        run = device.stream(signal.astype(task.stream.sample_type), by_layer=True)[-1]
        add_step("front end", task.input.kind, run.feed_cycles, task.input.ram_bytes)
    else:
        given = batch and [values[0] for values in task.input.encode(batch)]
        run = device.run(given or [_typical_input(tensor) for tensor in graph.inputs], by_layer=True)
    is_trivial = isinstance(task.output, Classes | Raw) and not task.stream
    if device.description.decoder_checksum == decoder_checksum and not is_trivial:
        add_step("decoder", task.output.kind, run.decode_cycles, task.output.ram_bytes)
    return run, steps


def profile_and_compare(
    model: str | Path,
    compare: str | Path | None = None,
    port: str | None = None,
    *,
    html: str | Path | None = None,
    output: str | Path | None = None,
    board: str | Path = DEFAULT_BOARD,
    baud: int = DEFAULT_BAUD,
    ram: int | None = None,
    max_ram: int | None = None,
    weights_in_flash: bool = False,
    calibration: str | Path | None = None,
    preprocessing: Preprocessing | None = None,
    labels: Labels | None = None,
    task: TaskOptions | str | None = None,
    sample: str | Path | None = None,
) -> tuple[Profile, Profile | None]:
    """`model` and `compare` are each a model or a saved profile. Only `model` is run at `port`."""
    html, output = optional_path(html), optional_path(output)
    if html is not None and html == output:
        raise EdgesmithError(
            f"{html} is named for both outputs.", "Give --html and --output different paths."
        )
    for path in filter(None, (html, output)):
        refuse_overwrite(path, [model, compare, board, calibration, sample])

    def obtain(source: str | Path, place: str | None) -> Profile:
        if Path(source).suffix.lower() == ".json":
            return read_profile(Path(source))
        return profile_model(
            source,
            place,
            board=board,
            baud=baud,
            ram=ram,
            max_ram=max_ram,
            weights_in_flash=weights_in_flash,
            least_ram=compare is None,
            calibration=calibration,
            preprocessing=preprocessing,
            labels=labels,
            task=task,
            sample=sample,
        )

    other = None if compare is None else obtain(compare, None)
    profile = obtain(model, port)
    files = {html: profile_page(profile, other)} if html else {}
    write_files(files | ({output: json.dumps(profile.as_dict(), indent=1)} if output else {}))
    return profile, other


def _typical_input(tensor: Tensor) -> np.ndarray:
    """Noise, because a few operators are quicker on constant input. Wide integers may be indices: zeros."""
    random = np.random.default_rng(0)
    if tensor.dtype.kind == "f":
        return random.random(tensor.shape).astype(tensor.dtype)
    if not tensor.scale:
        return np.zeros(tensor.shape, tensor.dtype)
    limits = np.iinfo(tensor.dtype)
    return random.integers(limits.min, limits.max, tensor.shape, tensor.dtype.type)


def _layers(costs: list[LayerCost], run: Run, clock_hz: int) -> list[LayerProfile]:
    return [
        LayerProfile(
            cost.name,
            cost.kind,
            list(cost.shape),
            cost.macs,
            cycles,
            1000 * cycles / clock_hz,
            cycles / cost.macs if cost.macs else None,
            cost.weight_bytes,
            cost.ram_bytes,
        )
        for cost, cycles in zip(costs, run.layer_cycles or [], strict=True)
    ]


def _assemble(firmware: Firmware, run: Run, clock_hz: int) -> Profile:
    compiled = firmware.model
    layers = _layers(compiled.layers, run, clock_hz)
    return Profile(
        model=compiled.graph.name,
        board=firmware.board.name,
        clock_mhz=clock_hz / 1e6,
        estimated=run.estimated,
        cycles=run.cycles,
        ms=run.ms,
        macs=sum(layer.macs for layer in layers),
        ram_bytes=firmware.ram_bytes,
        working_ram_bytes=compiled.ram_bytes,
        flash_bytes=compiled.flash_bytes,
        layers=layers,
        memory=firmware.memory,
        region_sizes={str(region.name): region.size for region in firmware.regions},
        placement=list(_placement(firmware)),
        buffers=compiled.buffers,
    )


def _placement(firmware: Firmware) -> Iterator[Placed]:
    planned = firmware.placement.summary()
    for region, left in firmware.memory.items():
        rest = "start-up and copies for RAM" if region == firmware.regions[0].name else "stack and start-up"
        for content, size in [*planned.get(region, {}).items(), (rest, left)]:
            size = min(size, left)  # the linker drops code that was given a place but is never called
            left -= size
            if size:
                yield Placed(region, content, size)
