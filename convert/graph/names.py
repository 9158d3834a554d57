"""Users' layer names, recovered from what the TensorFlow converter leaves in tensor names.

A fused operator's output is named after all that went into it, last step first:
`model/relu/Relu;model/norm/FusedBatchNormV3;model/stem/Conv2D`. The layer is `stem`.
"""

import re
from collections import Counter

from .ir import Op

_GENERATED = re.compile(r"(Identity|(Stateful)?PartitionedCall|tfl\.|arith\.|std\.|Const\b)")
_INNER_SCOPES = ("tensordot", "conv1d", "convolution", "separable_conv2d", "batchnorm", "moments")
_KERAS_3_SUFFIX = re.compile(r"_[12]$")
_MAIN_STEPS = {
    "CONV_2D": "conv2d|convolution|conv1d",
    "DEPTHWISE_CONV_2D": "depthwise",
    "FULLY_CONNECTED": "matmul",
    "TRANSPOSE_CONV": "conv2d_transpose|conv_transpose",
}


def name_layers(ops: list[Op]) -> None:
    """Give every operator a name of its own."""
    paths = [_scopes(op) for op in ops]
    roots = {path[0] for path in paths if len(path) > 1}
    if len(roots) == 1:  # the model's own name
        layers = [path[1] for path in paths if len(path) > 1]
        is_keras_3 = all(_KERAS_3_SUFFIX.search(scope) for scope in (*roots, *layers))
        paths = [path[1:] if len(path) > 1 else path for path in paths]
        if is_keras_3:
            paths = [[_KERAS_3_SUFFIX.sub("", scope) for scope in path] for path in paths]
    seen: Counter[str] = Counter()
    # A recurrent layer is its loop and a few reshapes around it, so loops have the first pick.
    for op, path in sorted(zip(ops, paths, strict=True), key=lambda pair: pair[0].kind != "WHILE"):
        name = "/".join(path) or op.kind.lower()
        seen[name] += 1
        op.name = name if seen[name] == 1 else f"{name}:{seen[name]}"


def _scopes(op: Op) -> list[str]:
    steps = op.outputs[0].name.split(";") if op.outputs else []
    if op.kind in _MAIN_STEPS:
        main_step = re.compile(rf"/({_MAIN_STEPS[op.kind]})\d*$", re.I)
        weights = op.optional_input(1)
        candidates = [*steps[::-1], *(weights.name.split(";") if weights else [])]
        # Layers that share a constant get each other's main steps, but never each other's bias.
        biases = [step for step in steps if re.search(r"/BiasAdd\d*$", step)]
        steps = biases or [step for step in candidates if main_step.search(step)] or steps
    if not steps or not steps[0] or _GENERATED.match(steps[0]):
        return []
    scopes = (steps[0].rpartition("/")[0] or steps[0]).split("/")
    while len(scopes) > 2 and scopes[-1].lower() in _INNER_SCOPES:  # a layer may have such a name too
        scopes.pop()
    return scopes
