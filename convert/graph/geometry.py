"""Where the windows of a convolution or a pooling lie."""

from dataclasses import dataclass

from .ir import Op


@dataclass(frozen=True)
class Window:
    """Along one axis, output o reads inputs o * stride - before + k * dilation, for k below `taps`."""

    size: int
    taps: int
    stride: int
    dilation: int
    same: bool

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def outputs(self) -> int:
        return (self.size + self.stride - (1 if self.same else self.span)) // self.stride

    @property
    def before(self) -> int:
        return self._padding // 2

    @property
    def after(self) -> int:
        return self._padding - self.before

    @property
    def _padding(self) -> int:
        return max((self.outputs - 1) * self.stride + self.span - self.size, 0)

    def tap(self, k: int) -> slice:
        """What tap `k` reads of the padded input, over all outputs."""
        start = k * self.dilation
        return slice(start, start + (self.outputs - 1) * self.stride + 1, self.stride)


def windows(op: Op) -> tuple[Window, Window]:
    """Rows and columns. TRANSPOSE_CONV has the windows of the convolution that it reverses."""
    feature_map = op.output if op.kind == "TRANSPOSE_CONV" else op.input()
    if op.kind.endswith("POOL_2D"):
        height, width = op.option("filter_height"), op.option("filter_width")
    else:
        height, width = op.input(1).shape[1:3]
    same = op.option("padding") == "SAME"
    return (
        Window(feature_map.shape[1], height, op.option("stride_h"), op.option("dilation_h_factor"), same),
        Window(feature_map.shape[2], width, op.option("stride_w"), op.option("dilation_w_factor"), same),
    )
