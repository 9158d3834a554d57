"""Depthwise convolution of a batch: a few channels at a time over each window."""

from collections.abc import Callable, Iterator

import numpy as np

from ...convert.graph.fixed_point import INT32_MAX
from ...convert.graph.geometry import Window, windows
from ...convert.graph.ir import Op
from ...convert.graph.operators.weighted import reach
from ..layer import Layer, c_type
from .c_code import add_statements, loop, unrolled
from .scaling import centred, finisher


def _over_windows(
    op: Op, layer: Layer, held_as: str, step: Callable[[str, str], str], end: Callable[[str, str], str]
) -> None:
    """`held_as` is a sum's type. `step` and `end` get its name and its channel, and give C."""
    source, (rows, columns), element = op.input(), windows(op), c_type(op.output.dtype)

    def channels(indices: list[str]) -> Iterator[str]:
        sums = [(f"s{lane}", index) for lane, index in enumerate(indices)]
        position = f"(top + ky * {rows.dilation}) * {columns.size} + left + kx * {columns.dilation}"
        tap = [f"const {element} *const x = image + ({position}) * {source.shape[3]};"]
        tap += [f"{total} = {step(total, channel)};" for total, channel in sums]
        yield f"{held_as} {', '.join(f'{total} = 0' for total, _ in sums)};"
        yield loop("ky", "top_end", loop("kx", "left_end", *tap, start="left_first"), start="top_first")
        yield from (f"y[{channel}] = ({element})({end(total, channel)});" for total, channel in sums)

    depth = op.output.shape[3]
    pixel = [_taps_inside("left", "column", columns), unrolled("c", depth, channels), f"y += {depth};"]
    feature_map = [
        f"const {element} *const image = {layer.read(source)} + n * {source.size // source.shape[0]};",
        loop("row", rows.outputs, _taps_inside("top", "row", rows), loop("column", columns.outputs, *pixel)),
    ]
    add_statements(
        layer, f"{element} *y = {layer.write(op.output)};", loop("n", source.shape[0], *feature_map)
    )
    layer.cycles = op.output.size * (3 * rows.taps * columns.taps + 8)


def _taps_inside(name: str, index: str, axis: Window) -> str:
    """Where a window starts, and the first and the end of its taps that lie within the input."""
    first, end, spare = "0", str(axis.taps), axis.dilation - 1
    if axis.after:
        first = f"{name} < 0 ? ({spare} - {name}) / {axis.dilation} : 0"
        end = f"{name} > {axis.size - axis.span} ? ({axis.size + spare} - {name}) / {axis.dilation} : {end}"
    return f"""
        const int {name} = {index} * {axis.stride} - {axis.before};
        const int {name}_first = {first}, {name}_end = {end};
    """


def plain_depthwise(op: Op, layer: Layer) -> None:
    source, weights, bias = op.input(), op.input(1), op.optional_input(2)
    _, height, width, channels = weights.shape
    multiplier, table = channels // source.shape[3], layer.read(weights)
    biases = bias.values.ravel() if bias else np.zeros(channels, np.float32)

    def factors(channel: str) -> tuple[str, str]:
        value = centred(f"x[({channel}) / {multiplier}]" if multiplier > 1 else f"x[{channel}]", source)
        return value, f"{table}[(ky * {width} + kx) * {channels} + {channel}]"

    if source.dtype == np.float32:
        held_as, bound, step, biased = "float", 0, "add_product({}, {}, {})", "({} + {})"
    else:
        products = height * width * (128 if weights.dtype == np.int8 else 255) * reach(source)
        bound = products + int(np.abs(biases.astype(np.int64)).max())
        wide = source.dtype == np.int16 and bound > INT32_MAX
        biases = biases.astype(np.int64 if wide else np.int32)
        held_as, step = "int64_t" if products > INT32_MAX else "int32_t", "{} + {} * {}"
        biased = "({} + {})" if wide else "add_wrapping((int32_t){}, {})"
    finish, offsets = finisher(op, layer, bound), layer.constant(biases, "biases")
    _over_windows(
        op,
        layer,
        held_as,
        lambda total, channel: step.format(total, *factors(channel)),
        lambda total, channel: finish(biased.format(total, f"{offsets}[{channel}]"), channel),
    )
