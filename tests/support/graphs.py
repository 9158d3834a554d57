"""Small random graphs, and the reference interpreters that judge them."""

import math

import numpy as np
import pytest
from edgesmith.convert.graph.geometry import Window
from edgesmith.convert.graph.ir import Graph, Op, Quantization, Tensor
from edgesmith.convert.graph.writer import write_tflite

ACTIVATIONS = ("NONE", "RELU", "RELU6", "RELU_N1_TO_1")


class GraphBuilder:
    """Each method adds a layer with random weights, and scales at which its outputs spread over their range.

    With `extreme`, weights are all at the ends of their range and zero points at the ends of theirs.
    """

    def __init__(self, seed, dtype="int8", extreme=False):
        self.random = np.random.default_rng(seed)
        self.dtype = np.dtype(dtype)
        self.extreme = extreme
        self.ops, self.inputs = [], []
        self._count = 0

    def graph(self, *outputs):
        return Graph(self.ops, self.inputs, list(outputs or self.ops[-1].outputs))

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def between(self, low, high):
        return int(self.random.integers(low, high + 1))

    def shape(self, rank=None, largest=6):
        return tuple(self.between(1, largest) for _ in range(self.between(1, 4) if rank is None else rank))

    def tensor(self, shape, dtype=None, scale=None, zero_point=None):
        dtype = np.dtype(dtype or self.dtype)
        self._count += 1
        tensor = Tensor(f"t{self._count}", tuple(map(int, shape)), dtype)
        if dtype.name in ("int8", "uint8", "int16") or scale:
            scale = scale or self.random.uniform(2, 16) / 256**dtype.itemsize
            if zero_point is None and dtype.itemsize == 1:
                zero_point = self.pick(-128, 127) if self.extreme else self.pick(-128, self.between(-60, 60))
                zero_point += 128 * (dtype == np.uint8)
            tensor.quantization = Quantization.per_tensor(scale, zero_point or 0)
        return tensor

    def like(self, source, shape=None):
        """A tensor with the type and quantization of `source`."""
        tensor = self.tensor(source.shape if shape is None else shape, source.dtype)
        tensor.quantization = source.quantization
        return tensor

    def input(self, shape, dtype=None, scale=None, zero_point=None, like=None):
        self.inputs.append(self.like(like, shape) if like else self.tensor(shape, dtype, scale, zero_point))
        return self.inputs[-1]

    def constant(self, shape, dtype=None, scale=None, zero_point=None, like=None):
        tensor = self.like(like, shape) if like else self.tensor(shape, dtype, scale, zero_point)
        tensor.data = random_values(tensor, self.random)
        return tensor

    def integers(self, values, dtype="int32"):
        tensor = self.tensor(np.shape(values), dtype)
        tensor.data = np.array(values, dtype)
        return tensor

    def variable(self, shape, dtype=None, scale=None, zero_point=None):
        tensor = self.tensor(shape, dtype, scale, zero_point)
        tensor.is_variable = True
        return tensor

    def op(self, kind, inputs, output, **options):
        """`output` is a tensor, or a list of any number."""
        outputs = output if isinstance(output, list) else [output]
        self.ops.append(Op(kind, list(inputs), outputs, options, f"{kind.lower()}_{len(self.ops)}"))
        return output

    def weights(self, shape, axis=None, scale=None):
        """With a scale for each index of `axis`, if one is given."""
        if self.dtype == np.float32:
            weights = self.constant(shape)
            weights.data = weights.data / np.float32(math.sqrt(math.prod(shape[1:])))
            return weights
        weights = self.tensor(shape, "int8")
        values = (
            self.random.choice([-127, 127], shape) if self.extreme else self.random.integers(-127, 128, shape)
        )
        weights.data = values.astype(np.int8)
        scales = self.random.uniform(0.3, 1, 1 if axis is None else shape[axis]) * (scale or 0.01)
        weights.quantization = Quantization(
            scales.astype(np.float32), np.zeros(len(scales), np.int64), axis or 0
        )
        return weights

    def bias(self, x, weights, channels, dtype=None):
        if x.dtype == np.float32:
            return self.constant([channels], x.dtype)
        wide = x.dtype == np.int16
        bias = self.integers(
            self.random.integers(-4000, 4000, channels) << 8 * wide, dtype or f"int{32 << wide}"
        )
        scales = weights.quantization.scales * np.float32(x.scale)
        bias.quantization = Quantization(scales, np.zeros(len(scales), np.int64))
        return bias

    def weighted_output(self, x, weights, shape, terms):
        """Its range holds most sums of `terms` products."""
        if x.dtype == np.float32:
            return self.tensor(shape, x.dtype)
        gain = math.sqrt(terms) * self.random.uniform(40, 200)
        return self.tensor(shape, x.dtype, x.scale * float(weights.quantization.scales.max()) * gain)

    def conv(self, x, filters, kernel=(3, 3), *, groups=1, bias=True, per_channel=True, **window):
        """`window`: stride, dilation (pairs), padding and activation."""
        size, options = _window(x, kernel, **window)
        weights = self.weights((filters, *kernel, x.shape[3] // groups), 0 if per_channel else None)
        output = self.weighted_output(x, weights, (*size, filters), weights.size // filters)
        return self.op("CONV_2D", [x, weights, *[self.bias(x, weights, filters)] * bias], output, **options)

    def depthwise(self, x, kernel=(3, 3), *, multiplier=1, bias=True, per_channel=True, **window):
        size, options = _window(x, kernel, **window)
        channels = x.shape[3] * multiplier
        weights = self.weights((1, *kernel, channels), 3 if per_channel else None)
        output = self.weighted_output(x, weights, (*size, channels), math.prod(kernel))
        inputs = [x, weights, *[self.bias(x, weights, channels)] * bias]
        return self.op("DEPTHWISE_CONV_2D", inputs, output, depth_multiplier=multiplier, **options)

    def dense(self, x, units, *, bias=True, per_channel=False, activation="NONE"):
        weights = self.weights((units, x.shape[-1]), 0 if per_channel else None)
        output = self.weighted_output(x, weights, (*x.shape[:-1], units), x.shape[-1])
        inputs = [x, weights, self.bias(x, weights, units) if bias else None]
        return self.op("FULLY_CONNECTED", inputs, output, fused_activation_function=activation)

    def pool(self, x, kind="MAX_POOL_2D", kernel=(2, 2), **window):
        size, options = _window(x, kernel, **window)
        options = {name: value for name, value in options.items() if "dilation" not in name}
        output = self.like(x, (*size, x.shape[3]))
        return self.op(kind, [x], output, filter_height=kernel[0], filter_width=kernel[1], **options)

    def binary(self, kind, a, b, activation="NONE"):
        output = self.tensor(np.broadcast_shapes(a.shape, b.shape), a.dtype)
        return self.op(kind, [a, b], output, fused_activation_function=activation)

    def add(self, a, b, activation="NONE"):
        return self.binary("ADD", a, b, activation)

    def reshape(self, x, shape):
        shape = np.empty(x.shape).reshape(shape).shape
        return self.op("RESHAPE", [x, self.integers(shape)], self.like(x, shape))

    def pad(self, x, paddings):
        return self.op("PAD", [x, self.integers(paddings)], self.like(x, np.sum(paddings, axis=1) + x.shape))

    def concatenate(self, parts, axis):
        shape = np.concatenate([np.empty(part.shape) for part in parts], axis).shape
        return self.op("CONCATENATION", parts, self.like(parts[0], shape), axis=axis)

    def reduce(self, kind, x, axes, keep_dims=False):
        shape = np.zeros(x.shape).sum(tuple(axes), keepdims=keep_dims).shape
        output = self.tensor(shape, x.dtype) if kind in ("MEAN", "SUM") else self.like(x, shape)
        return self.op(kind, [x, self.integers(axes)], output, keep_dims=keep_dims)

    def softmax(self, x, beta=1.0):
        scale, zero_point = {"int8": (1 / 256, -128), "int16": (1 / 32768, 0)}.get(x.dtype.name, (None, None))
        return self.op("SOFTMAX", [x], self.tensor(x.shape, x.dtype, scale, zero_point), beta=beta)

    def random_window(self, x, largest=4, dilated=True):
        """A kernel size and the window arguments of `conv`, `depthwise` or `pool`, valid for `x`."""
        kernel = (self.between(1, largest), self.between(1, largest))
        dilation = (self.pick(1, 1, 2), self.pick(1, 1, 3)) if dilated else (1, 1)
        fits = all((k - 1) * d < size for k, d, size in zip(kernel, dilation, x.shape[1:3], strict=True))
        return kernel, {
            "stride": (self.pick(1, 1, 2, 3), self.pick(1, 1, 2, 3)),
            "dilation": dilation,
            "padding": self.pick("SAME", "VALID") if fits else "SAME",
            "activation": self.pick("NONE", *ACTIVATIONS),
        }


def _window(x, kernel, stride=(1, 1), dilation=(1, 1), padding="SAME", activation="NONE"):
    axes = [Window(x.shape[1 + i], kernel[i], stride[i], dilation[i], padding == "SAME") for i in (0, 1)]
    return (x.shape[0], axes[0].outputs, axes[1].outputs), {
        "stride_h": stride[0],
        "stride_w": stride[1],
        "dilation_h_factor": dilation[0],
        "dilation_w_factor": dilation[1],
        "padding": padding,
        "fused_activation_function": activation,
    }


def random_values(tensor, random, amplitude=1.0):
    noise = random.uniform(-1, 1, tensor.shape) * amplitude + random.uniform(-1, 1) * (1 - amplitude)
    if tensor.dtype == np.float32:
        return np.asarray(3 * noise, np.float32)
    if tensor.dtype == np.bool_:
        return np.asarray(noise > 0)
    low, high = (
        (-1000, 1000)
        if tensor.dtype.itemsize > 2
        else (np.iinfo(tensor.dtype).min, np.iinfo(tensor.dtype).max)
    )
    return np.asarray(np.rint((noise + 1) / 2 * (high - low) + low), tensor.dtype)


def random_runs(graph, count=6, seed=0):
    """The inputs of `count` runs: noise of shrinking amplitude, and last only the two extreme values."""
    random = np.random.default_rng(seed)
    runs = [
        [random_values(tensor, random, 0.5 ** (run % 4)) for tensor in graph.inputs] for run in range(count)
    ]
    for x in runs[-1] if count > 1 else []:
        if x.dtype.kind in "iu" and x.dtype.itemsize <= 2:
            x[...] = random.choice([np.iinfo(x.dtype).min, np.iinfo(x.dtype).max], x.shape)
    return runs


def run_tflm(model, runs):
    """The outputs of consecutive runs in tflite-micro. `model` is a Graph or a file's bytes."""
    runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
    data = write_tflite(model) if isinstance(model, Graph) else model
    interpreter = runtime.Interpreter.from_bytes(data, arena_size=8 << 20)
    results = []
    for inputs in runs:
        for index, value in enumerate(inputs):
            interpreter.set_input(value, index)
        interpreter.invoke()
        results.append([np.array(interpreter.get_output(index)) for index in range(_output_count(data))])
    return results


def _output_count(data):
    import tflite

    return tflite.Model.GetRootAs(data).Subgraphs(0).OutputsLength()


def run_litert(graph, runs):
    """As `run_tflm`, in LiteRT's reference kernels. Their integer results may differ by a step."""
    litert = pytest.importorskip("ai_edge_litert.interpreter")
    interpreter = litert.Interpreter(
        model_content=write_tflite(graph) if isinstance(graph, Graph) else graph,
        experimental_op_resolver_type=litert.OpResolverType.BUILTIN_REF,
    )
    interpreter.allocate_tensors()
    results = []
    for inputs in runs:
        for details, value in zip(interpreter.get_input_details(), inputs, strict=True):
            interpreter.set_tensor(details["index"], value)
        interpreter.invoke()
        results.append(
            [interpreter.get_tensor(details["index"]) for details in interpreter.get_output_details()]
        )
    return results


def assert_same(actual, expected, steps=0):
    """Compare the outputs of several runs: integers to within `steps`, floats to rounding."""
    for run, (outputs, references) in enumerate(zip(actual, expected, strict=True)):
        for output, reference in zip(outputs, references, strict=True):
            output, reference = np.ravel(output), np.ravel(reference)
            assert output.dtype == reference.dtype
            tolerance = (
                {"rtol": 1e-4, "atol": 1e-5} if reference.dtype.kind == "f" else {"rtol": 0, "atol": steps}
            )
            np.testing.assert_allclose(
                output.astype(float), reference.astype(float), err_msg=f"run {run}", **tolerance
            )
