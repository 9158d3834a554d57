"""Modelled cycles of single layers of awkward shapes, to find those that are far slower than their like.

python benchmarks/layers.py [WORD...] [--cpu cortex-m4]

Only the layers whose names hold one of the words are run. It needs arm-none-eabi-gcc.
"""

import argparse
import importlib
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from edgesmith.cli.output import print_table
from edgesmith.convert.graph.operators.definition import count_macs
from edgesmith.firmware_gen import compiler

Build = Callable[[Any], object]  # adds a layer to the test suite's GraphBuilder


def image(b: Any, channels: int, side: int = 24) -> Any:
    return b.input((1, side, side, channels))


def converted(b: Any, source: str, result: str) -> None:
    x = b.input((1, 24, 24, 16), source)
    b.op("QUANTIZE", [x], b.tensor(x.shape, result))


def doubled(b: Any, x: Any) -> None:
    size = [2 * length for length in x.shape[1:3]]
    b.op("RESIZE_BILINEAR", [x, b.integers(size)], b.like(x, (1, *size, x.shape[3])), half_pixel_centers=True)


def attention(b: Any) -> None:
    x, y = b.input((2, 24, 32)), b.input((2, 24, 32))
    scale = x.scale * y.scale * 2 * 256**x.dtype.itemsize if x.quantization else None
    b.op("BATCH_MATMUL", [x, y], b.tensor((2, 24, 24), scale=scale), adj_y=True)


LAYERS: dict[str, Build] = {
    "3x3 convolution, 32 channels": lambda b: b.conv(image(b, 32), 32, activation="RELU"),
    "3x3 convolution of stride 2": lambda b: b.conv(image(b, 32), 32, stride=(2, 2)),
    "3x3 convolution, dilated, 3 channels": lambda b: b.conv(image(b, 3), 16, dilation=(2, 2)),
    "3x3 convolution, 3 channels a group": lambda b: b.conv(image(b, 48), 48, groups=16),
    "3x3 convolution to 1 channel": lambda b: b.conv(image(b, 16), 1),
    "3x3 convolution, 256 channels": lambda b: b.conv(image(b, 256, 8), 32),
    "dense, 4096 to 16": lambda b: b.dense(b.input((1, 4096)), 16),
    "1-D convolution of 5 taps": lambda b: b.conv(b.input((1, 128, 1, 9)), 32, (5, 1)),
    "pointwise, 64 channels": lambda b: b.conv(image(b, 64, 12), 64, (1, 1)),
    "pointwise from 8 to 16": lambda b: b.conv(image(b, 8), 16, (1, 1)),
    "pointwise from 3 to 3": lambda b: b.conv(image(b, 3), 3, (1, 1)),
    "dense, 256 to 128": lambda b: b.dense(b.input((1, 256)), 128),
    "BATCH_MATMUL of two tensors": attention,
    "3x3 depthwise": lambda b: b.depthwise(image(b, 32)),
    "3x3 depthwise of stride 2": lambda b: b.depthwise(image(b, 32), stride=(2, 2)),
    "3x3 depthwise, 6 channels": lambda b: b.depthwise(image(b, 6)),
    "5x5 depthwise": lambda b: b.depthwise(image(b, 32, 14), (5, 5)),
    "1x1 depthwise": lambda b: b.depthwise(image(b, 32), (1, 1)),
    "1-D depthwise of 3": lambda b: b.depthwise(b.input((1, 128, 1, 32)), (3, 1)),
    "depthwise of one output": lambda b: b.depthwise(b.input((1, 15, 1, 128)), (15, 1), padding="VALID"),
    "ADD": lambda b: b.add(image(b, 16), image(b, 16)),
    "ADD of an odd size": lambda b: b.add(image(b, 3, 25), image(b, 3, 25)),
    "ADD of a constant vector": lambda b: b.add(image(b, 16), b.constant((16,))),
    "MUL": lambda b: b.binary("MUL", image(b, 16), image(b, 16)),
    "MUL, squeeze and excite": lambda b: b.binary("MUL", image(b, 16), b.input((1, 1, 1, 16))),
    "MUL by a value for each pixel": lambda b: b.binary("MUL", image(b, 16), image(b, 1)),
    "SUB of a value for each pixel": lambda b: b.binary("SUB", image(b, 16), image(b, 1)),
    "ADD of a mask": lambda b: b.add(image(b, 16), b.input((24, 16))),
    "ADD with ReLU": lambda b: b.add(image(b, 16), image(b, 16), "RELU"),
    "ADD of a vector for each row": lambda b: b.add(image(b, 16), b.input((1, 24, 1, 16))),
    "MUL of rows by columns": lambda b: b.binary("MUL", b.input((1, 1, 24, 16)), b.input((1, 24, 1, 16))),
    "MUL of 3 channels by a value for each pixel": lambda b: b.binary("MUL", image(b, 3), image(b, 1)),
    "RESIZE_BILINEAR by 2": lambda b: doubled(b, image(b, 16, 12)),
    "MAX_POOL_2D, 13x13": lambda b: b.pool(image(b, 16, 13), kernel=(13, 13)),
    "MEAN, 6 channels": lambda b: b.reduce("MEAN", image(b, 6), (1, 2)),
    **{
        f"{kind}, {channels} channels": lambda b, k=kind, c=channels: b.pool(image(b, c), k, stride=(2, 2))
        for kind in ("MAX_POOL_2D", "AVERAGE_POOL_2D")
        for channels in (8, 6, 3)
    },
}
CONVERSIONS = (("float32", "int8"), ("uint8", "int8"), ("int8", "int16"), ("int16", "int8"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--types", nargs="+", default=["int8", "int16", "float32"])
    parser.add_argument("--cpu")
    options = parser.parse_args()
    sys.path.append(str(Path(compiler.__file__).parents[1] / "tests"))
    graphs, machine = (importlib.import_module(f"support.{name}") for name in ("graphs", "machine"))
    cases = [(name, dtype, build) for name, build in LAYERS.items() for dtype in options.types]
    cases = [case for case in cases if case[:2] != ("RESIZE_BILINEAR by 2", "int16")]  # TFLite has none
    cases += [(f"QUANTIZE from {a}", to, lambda b, a=a, to=to: converted(b, a, to)) for a, to in CONVERSIONS]
    chosen, target = {}, compiler.target_for(options.cpu)
    for name, dtype, build in cases:
        if any(word in name for word in options.words or [""]):
            build(builder := graphs.GraphBuilder(0, dtype))
            chosen[name, dtype] = compiler.compile_graph(builder.graph(), f"m{len(chosen)}", target=target)
    with tempfile.TemporaryDirectory() as folder:
        core = machine.CortexM7(list(chosen.values()), Path(folder))
    rows: dict[str, dict[str, str]] = {}
    for (name, dtype), model in chosen.items():
        op, cycles = model.graph.ops[0], core.cycles(model)
        row = rows.setdefault(f"{name}, per {'MAC' if count_macs(op) else 'value'}", {})
        units = count_macs(op) or max(op.input().size, op.output.size)
        row[dtype] = f"{cycles / units:.2f} ({model.cycles / cycles:.2f})"
    table = [(name, *(row.get(dtype, "") for dtype in options.types)) for name, row in rows.items()]
    title = "Modelled cycles with no wait states (and the compiler's estimate over them)"
    print_table(["layer", *(f">{dtype}" for dtype in options.types)], table, title)


if __name__ == "__main__":
    main()
