"""What skl2onnx writes for scikit-learn's linear models, scalers and MLPs."""

from typing import Any

import numpy as np
from onnx import helper

from .onnx_values import Node, UnsupportedError, Value, imports, plain

ML_DOMAIN = "ai.onnx.ml"
_CLASSES = ("classlabels_strings", "classlabels_ints", "classlabels_int64s")
_TRANSFORMS = ("LOGISTIC", "SOFTMAX")


def keep_scores_only(graph: Any) -> list[str]:
    """Replace a classifier's label and dictionary of scores by the scores. Returns the classes, if stated."""
    kinds = {node.op_type: node for node in graph.node if node.domain == ML_DOMAIN}
    if not kinds.keys() & {"ZipMap", "LinearClassifier", "ArrayFeatureExtractor"} or len(graph.output) != 2:
        return []
    scores = kinds["ZipMap"].input[0] if "ZipMap" in kinds else graph.output[1].name
    stated = [entry for node in kinds.values() for entry in node.attribute if entry.name in _CLASSES]
    classes = helper.get_attribute_value(stated[0]) if stated else []
    needed = {scores}
    for index, node in reversed(list(enumerate(graph.node))):
        if needed.intersection(node.output):
            needed.update(node.input)
        else:
            del graph.node[index]
    del graph.output[:]
    graph.output.append(helper.make_empty_tensor_value_info(scores))
    return [name.decode() if isinstance(name, bytes) else str(name) for name in classes]


@imports("LinearClassifier", "LinearRegressor", ignoring=(*_CLASSES, "multi_class", "targets"))
def linear(node: Node) -> list[Value]:
    x = node.stored(node.value(), plain(node.value().rank))
    weights = np.reshape(node.setting("coefficients"), (-1, x.shape[-1]))
    scores = node.dense(x, weights, np.resize(node.setting("intercepts", default=0.0), len(weights)))
    if (transform := node.setting("post_transform", default="NONE")) != "NONE":
        if transform not in _TRANSFORMS:
            raise UnsupportedError(f"with the transform {transform}")
        scores = node.unary(transform, scores)
    # A classifier's first output is its label, which `keep_scores_only` has left unread.
    return [Value.of(scores)] * node.outputs


@imports("Scaler")
def scaler(node: Node) -> Value:
    x = node.stored(node.value(), plain(node.value().rank))
    centred = node.binary("SUB", x, np.array(node.setting("offset", default=[0.0])))
    return Value.of(node.binary("MUL", centred, np.array(node.setting("scale", default=[1.0]))))


@imports("Normalizer")
def normalizer(node: Node) -> Value:
    x, norm = node.stored(node.value(), plain(node.value().rank)), node.setting("norm", default="MAX")
    if norm == "L2":
        return Value.of(node.unary("L2_NORMALIZATION", x))
    size = (
        node.reduce("SUM", node.unary("ABS", x), [-1]) if norm == "L1" else node.reduce("REDUCE_MAX", x, [-1])
    )
    return Value.of(node.binary("DIV", x, size))
