"""The NumPy interpreter beside tflite-micro, and the time that `inspect` takes, in CPU seconds.

python benchmarks/interpreter.py MODEL.tflite... [--samples 1000]
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from edgesmith.convert.graph.interpreter import Interpreter
from edgesmith.convert.graph.reader import read_tflite
from edgesmith.firmware_gen.inspection import inspect_graph
from tflite_micro.python.tflite_micro import runtime

REFERENCE_SAMPLES = 20


def seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def run_reference(reference: runtime.Interpreter, inputs: list[np.ndarray]) -> None:
    for sample in zip(*inputs, strict=True):
        for index, values in enumerate(sample):
            reference.set_input(values, index)
        reference.invoke()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--samples", type=int, default=1000)
    options = parser.parse_args()
    random = np.random.default_rng(0)
    for path in options.models:
        graph = read_tflite(path.read_bytes(), path.stem)
        shapes = [(options.samples, *tensor.shape) for tensor in graph.inputs]
        inputs = [
            random.integers(-128, 128, shape, np.int8).astype(tensor.dtype)
            for shape, tensor in zip(shapes, graph.inputs, strict=True)
        ]
        few = [x[:REFERENCE_SAMPLES] for x in inputs]
        reference = runtime.Interpreter.from_file(str(path), arena_size=32 << 20)
        own_ms = 1000 * seconds(partial(Interpreter(graph).run_batch, inputs)) / options.samples
        reference_ms = 1000 * seconds(partial(run_reference, reference, few)) / len(few[0])
        print(
            f"{path.stem}: {own_ms:.2f} ms a sample, tflite-micro {reference_ms:.2f} ms "
            f"({reference_ms / own_ms:.1f}x); inspect {seconds(partial(inspect_graph, graph)):.2f} s"
        )


if __name__ == "__main__":
    main()
