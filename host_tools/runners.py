"""The compiled model with its task, on this machine or on a board."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..common.console import note
from ..common.errors import EdgesmithError
from ..convert.graph.ir import Graph
from ..firmware_gen.compiler import compile_graph
from ..firmware_gen.targets.target import target_for
from ..tasks.runs import Batch, Decoded, Runs
from ..tasks.task import Task
from .host_build import Runner, host_runner


@contextmanager
def runner(
    graph: Graph, task: Task, port: str | None, board: str | Path, baud: int
) -> Iterator[tuple[Runner, str]]:
    """Also says where it runs."""
    if not graph.inputs:
        raise EdgesmithError(f"{graph.name} has no input.", "There is nothing to run the data through.")
    if port is None:
        files = compile_graph(graph, target=replace(target_for(), is_portable=True)).files
        with host_runner(graph, task, files) as start:
            yield start, "the host build"
        return

    from ..firmware_gen.application.server import task_checksums
    from .connect import connect

    with connect(graph, port, board, baud) as device:
        stream_checksum, decoder_checksum = task_checksums(task)
        has_decoder = device.description.decoder_checksum == decoder_checksum
        if not has_decoder:
            note("The firmware reads the outputs with other labels or settings, so they are decoded here.")

        def start_on_board(batch: Batch) -> Callable[[], Decoded]:
            if task.stream and batch.signal is not None:
                if device.description.stream_checksum != stream_checksum:
                    raise EdgesmithError(
                        f"The firmware does not take {task.input.kind} as this command does.",
                        "Give the options that it was built with, or build and flash it again.",
                    )
                done = device.stream(batch.signal.astype(task.stream.sample_type))
            else:
                done = [device.run(sample) for sample in zip(*task.input.encode(batch), strict=True)]
            inputs = [np.stack(column) for column in zip(*(run.inputs for run in done), strict=True)]
            outputs = [np.stack(column) for column in zip(*(run.outputs for run in done), strict=True)]
            if not has_decoder:
                return lambda: task.decoded(Runs(batch, inputs, outputs))
            records = np.frombuffer(b"".join(run.result for run in done), task.output.record)
            return lambda: Decoded(batch, inputs, outputs, records)

        yield start_on_board, "the virtual board" if device.is_virtual else "the board"
