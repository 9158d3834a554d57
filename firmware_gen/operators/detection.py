"""An SSD's post-processing in fixed memory. Scores are compared as they are stored, and only the boxes of
the best few anchors are ever decoded."""

from dataclasses import replace

import numpy as np

from ...convert.graph.fixed_point import integer_range
from ...convert.graph.folding import remove_unused
from ...convert.graph.ir import Graph, Op, Tensor
from ...convert.graph.operators.detection import KIND
from ..layer import Layer, c_type
from ..lowering import lowering
from .c_code import add_statements, block, loop

SHORTLIST = 64  # candidates that one pass over the scores collects
CYCLES_A_SCORE = 5
CYCLES_A_CANDIDATE = 1000


def read_integers(graph: Graph) -> Graph:
    """Drop the DEQUANTIZE before each input, which is there only because tflite-micro needs floats."""
    if not any(op.kind == KIND for op in graph.ops):
        return graph
    sources = {
        op.output: op.input() for op in graph.ops if op.kind == "DEQUANTIZE" and op.input().dtype == np.int8
    }
    ops = [
        replace(op, inputs=[t and sources.get(t, t) for t in op.inputs]) if op.kind == KIND else op
        for op in graph.ops
    ]
    return remove_unused(replace(graph, ops=ops))


@lowering(KIND)
def post_process(op: Op, layer: Layer) -> None:
    """Candidates are taken best first, a shortlist at a time, which gives what sorting them all would."""
    scores, most = op.input(1), op.option("max_detections")
    boxes, labels, kept_scores, count = (layer.write(tensor) for tensor in op.outputs)
    kind = c_type(scores.dtype)
    add_statements(
        layer,
        f"{kind} *const listed = {layer.scratch(scores.dtype, SHORTLIST)};",
        f"int32_t *const places = {layer.scratch(np.int32, SHORTLIST)};",
        f"{kind} done_score = 0; /* the last of the shortlist before */",
        "int32_t done_place = -1, length, kept = 0;",
        block("do", "length = 0;", _gather(op, layer), _suppress(op, layer, boxes, labels, kept_scores))
        + f" while (length == {SHORTLIST} && kept < {most});",
        f"{count}[0] = (float)kept;",
        loop("i", most, f"{labels}[i] = {kept_scores}[i] = 0.0f;", start="kept"),
        loop("i", 4 * most, f"{boxes}[i] = 0.0f;", start="4 * kept"),
    )
    layer.cycles = CYCLES_A_SCORE * scores.size + CYCLES_A_CANDIDATE * SHORTLIST


def _class_scores(op: Op, layer: Layer) -> str:
    """Those of the anchor `row`, without the background's."""
    scores = op.input(1)
    first = f"{layer.read(scores)} + row * {scores.shape[2]} + {scores.shape[2] - op.option('num_classes')}"
    return f"const {c_type(scores.dtype)} *const scores = {first};"


def _gather(op: Op, layer: Layer) -> str:
    """Places are visited in rising order, so on a tie the one that is listed already wins."""
    scores, classes = op.input(1), op.option("num_classes")
    anchors, kind = scores.shape[1], c_type(scores.dtype)
    offer = f"""
        if (length == {SHORTLIST} ? !(score > listed[{SHORTLIST - 1}]) : !({_passes(op)})) continue;
        if (done_place >= 0 && (score > done_score || (score == done_score && place <= done_place))) continue;
        int at = length < {SHORTLIST} ? length++ : {SHORTLIST - 1};
        for (; at > 0 && score > listed[at - 1]; at--)
            listed[at] = listed[at - 1], places[at] = places[at - 1];
        listed[at] = score, places[at] = place;
    """
    if op.option("use_regular_nms"):
        pick = f"const {kind} score = scores[label];", f"const int32_t place = label * {anchors} + row;"
        return loop("label", classes, loop("row", anchors, _class_scores(op, layer), *pick, offer))
    best = loop("label", classes, "if (scores[label] > score) score = scores[label];", start=1)
    pick = f"{kind} score = scores[0];", best, "const int32_t place = row;"
    return loop("row", anchors, _class_scores(op, layer), *pick, offer)


def _passes(op: Op) -> str:
    scores, threshold = op.input(1), np.float32(op.option("nms_score_threshold"))
    if not scores.scale:
        return f"score >= {threshold!s}f"
    low, high = integer_range(scores.dtype)
    real = (np.arange(low, high + 1, dtype=np.float32) - scores.zero_point) * np.float32(scores.scale)
    least = low + int((real < threshold).sum())
    return "1" if least == low else "0" if least > high else f"score >= {least}"


def _suppress(op: Op, layer: Layer, boxes: str, labels: str, kept_scores: str) -> str:
    encodings, scores, anchors = (op.input(index) for index in range(3))
    by_class, classes = op.option("use_regular_nms"), op.option("num_classes")
    table = layer.constant(anchors.values, "anchors", bytes_read=SHORTLIST * 4 * anchors.dtype.itemsize)

    def step(axis: int) -> str:
        scale = float(np.float32(op.option(f"{'yxhw'[axis]}_scale")))
        return f"(double){_real(encodings, f'encoding[{axis}]')} / {scale!r}"

    def anchor(axis: int) -> str:
        return f"(double){_real(anchors, f'anchor[{axis}]')}"

    most_overlap = np.float32(op.option("nms_iou_threshold"))
    best_class = loop("other", classes, "if (scores[other] > scores[label]) label = other;", start=1)
    label = [f"const int label = done_place / {scores.shape[1]};"]
    label = label if by_class else [_class_scores(op, layer), "int label = 0;", best_class]
    overlap = f"""
        const float *const other = {boxes} + 4 * k;
        const float other_area = add_product(0.0f, other[2] - other[0], other[3] - other[1]);
        const float down = at_most(other[2], box[2]) - at_least(other[0], box[0]);
        const float across = at_most(other[3], box[3]) - at_least(other[1], box[1]);
        const float shared = add_product(0.0f, at_least(down, 0.0f), at_least(across, 0.0f));
        if (area > 0 && other_area > 0)
            is_dropped |= shared / (other_area + area - shared) > {most_overlap!s}f;
    """
    same_class = f"""
        if ({labels}[k] != (float)label) continue;
        is_dropped |= ++of_its_class == {op.option("detections_per_class")};
    """
    return block(
        f"for (int i = 0; i < length && kept < {op.option('max_detections')}; i++)",
        "done_score = listed[i], done_place = places[i];",
        f"const int row = done_place % {scores.shape[1]};",
        *label,
        f"const {c_type(encodings.dtype)} *const encoding = {layer.read(encodings)}"
        f" + row * {encodings.shape[2]};",
        f"const {c_type(anchors.dtype)} *const anchor = {table} + row * 4;",
        f"const float y = (float)({step(0)} * {anchor(2)} + {anchor(0)});",
        f"const float x = (float)({step(1)} * {anchor(3)} + {anchor(1)});",
        f"const float half_height = (float)(0.5 * exp_double({step(2)}) * {anchor(2)});",
        f"const float half_width = (float)(0.5 * exp_double({step(3)}) * {anchor(3)});",
        "const float box[4] = {y - half_height, x - half_width, y + half_height, x + half_width};",
        "const float area = add_product(0.0f, box[2] - box[0], box[3] - box[1]);",
        "int is_dropped = 0, of_its_class = 0;" if by_class else "int is_dropped = 0;",
        loop("k", "kept && !is_dropped", same_class if by_class else "", overlap),
        "if (is_dropped) continue;",
        loop("k", 4, f"{boxes}[4 * kept + k] = box[k];"),
        f"{labels}[kept] = (float)label;",
        f"{kept_scores}[kept++] = {_real(scores, 'done_score')};",
    )


def _real(tensor: Tensor, stored: str) -> str:
    if not tensor.scale:
        return stored
    return f"((float)({stored} - ({tensor.zero_point})) * {np.float32(tensor.scale)!s}f)"
