"""The longer operators in TensorFlow, for their gradients. The caller imports it and passes it as `tf`."""

from typing import Any

from ..geometry import windows
from ..ir import Op
from .definition import Gradient, reduced_axes


def named(function: str) -> Gradient:
    """One of `tf.math`, on the operands as they are."""
    return lambda tf, op, *operands: getattr(tf.math, function)(*operands)


def reducing(function: str) -> Gradient:
    return lambda tf, op, x: getattr(tf.math, function)(x, [axis + 1 for axis in reduced_axes(op)])


def unchanged(tf: Any, op: Op, x: Any) -> Any:
    return x


def dense(tf: Any, op: Op, x: Any, weights: Any, bias: Any) -> Any:
    return tf.matmul(tf.reshape(x, (-1, weights.shape[1])), weights, transpose_b=True) + bias


def product(tf: Any, op: Op, a: Any, b: Any) -> Any:
    return tf.matmul(a, b, transpose_a=bool(op.option("adj_x")), transpose_b=bool(op.option("adj_y")))


def convolution(tf: Any, op: Op, x: Any, weights: Any, bias: Any) -> Any:
    feature_maps, (rows, columns) = _images(tf, x), windows(op)
    strides, dilations = (1, rows.stride, columns.stride, 1), (rows.dilation, columns.dilation)
    groups = feature_maps.shape[3] // weights.shape[3]
    filters = tf.split(tf.transpose(weights, (1, 2, 3, 0)), groups, axis=3)
    pairs = zip(tf.split(feature_maps, groups, axis=3), filters, strict=True)
    sums = [tf.nn.conv2d(*pair, strides, op.option("padding"), dilations=dilations) for pair in pairs]
    return tf.nn.bias_add(tf.concat(sums, axis=3), bias)


def depthwise(tf: Any, op: Op, x: Any, weights: Any, bias: Any) -> Any:
    feature_maps, (rows, columns) = _images(tf, x), windows(op)
    strides, dilations = (1, rows.stride, columns.stride, 1), (rows.dilation, columns.dilation)
    filters = tf.reshape(weights, (rows.taps, columns.taps, feature_maps.shape[3], -1))
    if rows.stride == columns.stride:
        sums = tf.nn.depthwise_conv2d(
            feature_maps, filters, strides, op.option("padding"), dilations=dilations
        )
    else:  # TensorFlow takes only equal strides
        padded = tf.pad(
            feature_maps, [(0, 0), (rows.before, rows.after), (columns.before, columns.after), (0, 0)]
        )
        sums = tf.nn.depthwise_conv2d(padded, filters, (1, 1, 1, 1), "VALID", dilations=dilations)
        sums = sums[:, :: rows.stride, :: columns.stride]
    return tf.nn.bias_add(sums, bias)


def transposed_convolution(tf: Any, op: Op, x: Any, weights: Any, bias: Any) -> Any:
    feature_maps, (rows, columns) = _images(tf, x), windows(op)
    shape = tf.stack([tf.shape(feature_maps)[0], *op.output.shape[1:]])
    filters, strides = tf.transpose(weights, (1, 2, 0, 3)), (1, rows.stride, columns.stride, 1)
    return tf.nn.bias_add(
        tf.nn.conv2d_transpose(feature_maps, filters, shape, strides, op.option("padding")), bias
    )


def pooling(tf: Any, op: Op, x: Any) -> Any:
    rows, columns = windows(op)
    pool = tf.nn.max_pool2d if op.kind == "MAX_POOL_2D" else tf.nn.avg_pool2d
    taps, strides = (rows.taps, columns.taps), (rows.stride, columns.stride)
    return pool(_images(tf, x), taps, strides, op.option("padding"))


def bilinear(tf: Any, op: Op, x: Any) -> Any:
    options = {name: bool(op.option(name)) for name in ("align_corners", "half_pixel_centers")}
    return tf.compat.v1.image.resize_bilinear(_images(tf, x), op.output.shape[1:3], **options)


def _images(tf: Any, x: Any) -> Any:
    return tf.reshape(x, (-1, *x.shape[-3:]))
