"""TFLite_Detection_PostProcess, the custom operator that ends an SSD."""

from dataclasses import replace

import numpy as np
from flatbuffers import flexbuffers

from ....common.preprocessing import dequantize
from ..ir import Graph, Op
from .definition import Evaluator, Role, limit, operator
from .work import ELEMENTWISE_COST, Work

KIND = "DETECTION_POSTPROCESS"
CUSTOM_CODE = "TFLite_Detection_PostProcess"
MOST_DETECTIONS = 1000
_MAX_OPTION_BYTES = 4096
_OPTIONS = {  # with the value of one that is left out
    "max_detections": 0,
    "max_classes_per_detection": 0,
    "detections_per_class": 100,
    "use_regular_nms": False,
    "num_classes": 0,
    "nms_score_threshold": 0.0,
    "nms_iou_threshold": 0.0,
    **{f"{axis}_scale": 0.0 for axis in "yxhw"},
}


def from_custom(graph: Graph) -> Graph:
    """With the operator's options decoded, and the shapes that files leave off its outputs."""
    for op in graph.ops:
        stored = op.options.get("custom_options", b"")
        if (
            op.option("custom_code") == CUSTOM_CODE
            and len(stored) <= _MAX_OPTION_BYTES
            and len(op.outputs) == 4
        ):
            root = flexbuffers.GetRoot(stored).AsMap
            keys = {key.AsKey for key in root.Keys}
            op.kind = KIND
            op.options = {
                name: type(default)(root[name].AsFloat) if name in keys else default
                for name, default in _OPTIONS.items()
            }
            rows = max(1, min(op.option("max_detections"), MOST_DETECTIONS))
            for tensor, shape in zip(op.outputs, [(1, rows, 4), (1, rows), (1, rows), (1,)], strict=True):
                tensor.shape = shape
    return graph


def as_custom(op: Op) -> Op:
    """As a file holds it."""
    if op.kind != KIND:
        return op
    stored = bytes(flexbuffers.Dumps({name: op.options.get(name, value) for name, value in _OPTIONS.items()}))
    return replace(op, kind="CUSTOM", options={"custom_code": CUSTOM_CODE, "custom_options": stored})


@operator(
    KIND,
    types={"float32": ("float32",), "int8": ("float32",)},
    roles=(Role.OTHER, Role.DATA, Role.CONSTANT),
    outputs=4,
    beyond_tflm=("int8",),
    work=lambda op: Work(ELEMENTWISE_COST * op.input(1).size),
)
def post_process(op: Op) -> Evaluator:
    """Rows past the count are zero. tflite-micro leaves them as they were, unless `use_regular_nms`."""

    def kernel(encodings: np.ndarray, scores: np.ndarray, anchors: np.ndarray) -> list[np.ndarray]:
        count = max(len(encodings), len(scores))
        boxes = _decoded(
            op, dequantize(encodings[:, 0, :, :4], op.input(0)), dequantize(anchors[0], op.input(2))
        )
        real = dequantize(scores[:, 0, :, -op.option("num_classes") :], op.input(1))
        results = [np.zeros((count, *tensor.shape), np.float32) for tensor in op.outputs]
        for sample, (each_box, each_score) in enumerate(zip(boxes, real, strict=True)):
            rows, labels = _selected(op, each_box, each_score)
            for result, values in zip(
                results, (each_box[rows], labels, each_score[rows, labels]), strict=False
            ):
                result[sample, 0, : len(rows)] = values
            results[3][sample] = len(rows)
        return results

    return kernel


def _decoded(op: Op, encodings: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    """Top, left, bottom and right. The steps in float64 are tflite-micro's."""
    steps = encodings / np.array([op.option(f"{axis}_scale") for axis in "yxhw"], np.float32).astype(
        np.float64
    )
    centres = (steps[..., :2] * anchors[:, 2:] + anchors[:, :2]).astype(np.float32)
    with np.errstate(over="ignore"):
        halves = (0.5 * np.exp(steps[..., 2:]) * anchors[:, 2:]).astype(np.float32)
    return np.concatenate([centres - halves, centres + halves], axis=-1)


def _selected(op: Op, boxes: np.ndarray, scores: np.ndarray) -> tuple[list[int], list[int]]:
    """Anchors and their classes, best first. On a tie the lower class wins, then the lower anchor."""
    by_class, most = op.option("use_regular_nms"), op.option("max_detections")
    values = scores.T.ravel() if by_class else scores.max(axis=1)
    passing = np.flatnonzero(values >= np.float32(op.option("nms_score_threshold")))
    groups, rows = np.divmod(passing[np.argsort(-values[passing], kind="stable")], len(scores))
    kept_rows: list[int] = []
    kept_groups: list[int] = []
    while len(rows) and len(kept_rows) < most:
        kept_rows.append(int(rows[0]))
        kept_groups.append(int(groups[0]))
        is_full = by_class and kept_groups.count(groups[0]) == op.option("detections_per_class")
        rivals = np.flatnonzero(groups == groups[0])
        is_copy = _overlaps(boxes[rows[0]], boxes[rows[rivals]]) > np.float32(op.option("nms_iou_threshold"))
        dropped = [0, *(rivals if is_full else rivals[is_copy])]
        groups, rows = np.delete(groups, dropped), np.delete(rows, dropped)
    return kept_rows, kept_groups if by_class else scores[kept_rows].argmax(axis=1).tolist()


def _overlaps(box: np.ndarray, others: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        area, areas = (box[2:] - box[:2]).prod(), (others[:, 2:] - others[:, :2]).prod(axis=1)
        sides = np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])
        shared = np.maximum(sides, 0).prod(axis=1)
        return np.where((area > 0) & (areas > 0), shared / (area + areas - shared), 0)


@limit(KIND)
def one_picture_of_anchors(op: Op) -> str | None:
    """Boxes must be [1, N, 4 or more], scores [1, N, classes or one more] and anchors [N, 4]."""
    boxes, scores, anchors = (op.input(index).shape for index in range(3))
    fit = (
        boxes[:2] == scores[:2] == (1, anchors[0]) and len(boxes) == len(scores) == 3 and anchors[1:] == (4,)
    )
    classes = op.option("num_classes")
    if fit and boxes[2] >= 4 and classes > 0 and scores[2] - classes in (0, 1):
        return None
    return f"they are {list(boxes)}, {list(scores)} and {list(anchors)} for {classes} classes"


@limit(KIND)
def real_boxes(op: Op) -> str | None:
    """Boxes and anchors must be float32, or int8 with a scale."""
    odd = [
        t
        for t in (op.input(0), op.input(2))
        if t.dtype != np.float32 and not (t.dtype == np.int8 and t.scale)
    ]
    return f"{odd[0].name!r} is {odd[0].dtype}" if odd else None


@limit(KIND)
def sound_options(op: Op) -> str | None:
    """It must give 1 to 1,000 detections of one class each, with positive scales and an IoU up to 1."""
    ranges = {f"{axis}_scale": (1e-30, 1e30) for axis in "yxhw"} | {
        "max_detections": (1, MOST_DETECTIONS),
        "max_classes_per_detection": (1, 1),
        "detections_per_class": (1, 2**31 - 1),
        "nms_iou_threshold": (1e-30, 1),
        "nms_score_threshold": (-1e30, 1e30),
    }
    odd = [name for name, (low, high) in ranges.items() if not low <= op.option(name) <= high]
    return f"{odd[0]} is {op.option(odd[0])}" if odd else None
