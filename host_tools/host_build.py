"""The generated C, built for this machine and run as a process of its own."""

import struct
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from ..common.errors import EdgesmithError
from ..convert.graph.ir import Graph, Tensor
from ..firmware_gen.toolchain import Workspace

# Starts a batch of [samples, ...] for each input, and returns the function that waits for its outputs.
Runner = Callable[[Sequence[np.ndarray]], Callable[[], list[np.ndarray]]]


@contextmanager
def host_runner(graph: Graph, files: Mapping[str, str]) -> Iterator[Runner]:
    """`files` are those of `graph`, compiled under the name "model"."""
    with tempfile.TemporaryDirectory(prefix="edgesmith-", ignore_cleanup_errors=True) as folder:
        program = _build(graph, files, Path(folder))
        process = subprocess.Popen([program], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        to_model, from_model = process.stdin, process.stdout
        assert to_model and from_model

        def start(inputs: Sequence[np.ndarray]) -> Callable[[], list[np.ndarray]]:
            samples = np.empty(len(inputs[0]), _record(graph.inputs))
            for index, (values, tensor) in enumerate(zip(inputs, graph.inputs, strict=True)):
                samples[f"f{index}"] = values.reshape(-1, *tensor.shape)
            with suppress(OSError):  # a crash shows when the outputs are read
                to_model.write(struct.pack("=I", len(samples)) + samples.tobytes())
                to_model.flush()
            return lambda: collect(len(samples))

        def collect(count: int) -> list[np.ndarray]:
            record = _record(graph.outputs)
            data = from_model.read(count * record.itemsize)
            if len(data) != count * record.itemsize:
                raise EdgesmithError(
                    f"The compiled model stopped with status {process.wait()}.",
                    "Please report it with the model.",
                )
            return [np.frombuffer(data, record)[f"f{index}"] for index in range(len(graph.outputs))]

        try:
            yield start
        finally:
            process.kill()
            with suppress(OSError):
                process.communicate()


def _record(tensors: Sequence[Tensor]) -> np.dtype[np.void]:
    return np.dtype([(f"f{index}", tensor.dtype, tensor.shape) for index, tensor in enumerate(tensors)])


def _build(graph: Graph, files: Mapping[str, str], folder: Path) -> Path:
    sources = {**files, "host_main.c": Path(__file__).with_name("host_main.c").read_text(encoding="utf-8")}
    program = "model.exe" if sys.platform == "win32" else "model"
    sizes = [
        f"-D{role}_BYTES={','.join(str(tensor.nbytes) for tensor in tensors)}"
        for role, tensors in (("INPUT", graph.inputs), ("OUTPUT", graph.outputs))
    ]
    # A fused multiply-add would round differently from the reference.
    flags = ["-O2", "-g0", "-ffp-contract=off", "-DMODEL_PORTABLE", *sizes]
    workspace = Workspace(folder, target=())
    workspace.add(sources)
    workspace.run([*flags, "host_main.c", "model.c", "-lm", "-o", program])
    return folder / program
