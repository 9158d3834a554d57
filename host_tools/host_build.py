"""The generated C, built for this machine and run as a process of its own."""

import struct
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from ..common.errors import EdgesmithError
from ..convert.graph.ir import Graph, Tensor
from ..firmware_gen.toolchain import Workspace, temporary_workspace
from ..tasks.runs import Batch, Decoded
from ..tasks.task import Task

# Starts a batch, and returns the function that waits for what came of it.
Runner = Callable[[Batch], Callable[[], Decoded]]


@contextmanager
def host_runner(graph: Graph, task: Task, files: Mapping[str, str]) -> Iterator[Runner]:
    """`files` are those of `graph`, compiled under the name "model"."""
    with temporary_workspace(target=()) as workspace:
        program = _build(graph, task, files, workspace)
        process = subprocess.Popen([program], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        to_model, from_model = process.stdin, process.stdout
        assert to_model and from_model

        def start(batch: Batch) -> Callable[[], Decoded]:
            if task.stream and batch.signal is not None:
                inputs, sent = None, batch.signal.astype(task.stream.sample_type)
            else:
                inputs = task.input.encode(batch)
                sent = np.empty(len(inputs[0]), _fields("in", graph.inputs))
                for index, values in enumerate(inputs):
                    sent[f"in{index}"] = values
            with suppress(OSError):  # a crash shows when the outputs are read
                to_model.write(struct.pack("=2I", inputs is None, len(sent)) + sent.tobytes())
                to_model.flush()
            return lambda: collect(batch, inputs)

        def collect(batch: Batch, inputs: list[np.ndarray] | None) -> Decoded:
            made = _fields("in", graph.inputs) if inputs is None else []
            layout = np.dtype([*made, *_fields("out", graph.outputs), ("result", task.output.record)])
            (count,) = struct.unpack("=I", read(4))
            runs = np.frombuffer(read(count * layout.itemsize), layout)
            outputs = [runs[f"out{index}"] for index in range(len(graph.outputs))]
            return Decoded(batch, inputs or [runs["in0"]], outputs, runs["result"].copy())

        def read(size: int) -> bytes:
            if len(data := from_model.read(size)) != size:
                raise EdgesmithError(
                    f"The compiled model stopped with status {process.wait()}.",
                    "Please report it with the model.",
                )
            return data

        try:
            yield start
        finally:
            process.kill()
            with suppress(OSError):
                process.communicate()


def _fields(role: str, tensors: Sequence[Tensor]) -> list[tuple[str, np.dtype, tuple[int, ...]]]:
    return [(f"{role}{index}", tensor.dtype, tensor.shape) for index, tensor in enumerate(tensors)]


def _build(graph: Graph, task: Task, files: Mapping[str, str], workspace: Workspace) -> Path:
    sources = {**files, "host_main.c": Path(__file__).with_name("host_main.c").read_text(encoding="utf-8")}
    program = "model.exe" if sys.platform == "win32" else "model"
    sizes = [
        f"-D{role}_BYTES={','.join(str(tensor.nbytes) for tensor in tensors)}"
        for role, tensors in (("INPUT", graph.inputs), ("OUTPUT", graph.outputs))
    ]
    # A fused multiply-add would round differently from the reference.
    flags = ["-O2", "-g0", "-ffp-contract=off", "-DMODEL_PORTABLE", *sizes]
    flags += ["-DKEEPS_INPUT"] * task.output.keeps_input
    workspace.add(sources)
    used = [name for name in sources if name.endswith(".c") and name != "model_image.c"]
    workspace.run([*flags, *used, "-lm", "-o", program])
    return workspace.folder / program
