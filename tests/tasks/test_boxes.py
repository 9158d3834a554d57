"""Each family's C against its published formulas, and AP50 against pycocotools."""

import gzip
import json
import math
import shutil

import numpy as np
import pytest
from edgesmith.common.errors import EdgesmithError
from edgesmith.common.files import write_files
from edgesmith.common.pictures import BORDER_GREY
from edgesmith.convert.conversion import convert_model
from edgesmith.convert.graph.ir import Tensor
from edgesmith.convert.loading import load_graph
from edgesmith.host_tools.run import run_model
from edgesmith.host_tools.validate import validate
from edgesmith.tasks.options import TaskOptions
from edgesmith.tasks.task import Task
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from support.graphs import GraphBuilder
from support.small_models import noise, saved
from support.task_models import float_ssd, passing_on, real_outputs

PICTURE = (1, 64, 96, 3)
CELLS = 8 * 12 + 4 * 6 + 2 * 3
ANCHORS = (9, 14, 22, 17, 30, 41, 50, 33)
LOGITS = {"scale": 1 / 40, "zero_point": 60}


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def rows(table, objectness, unit=(96, 64)):
    for x, y, w, h, *scores in table:
        factor = scores.pop(0) if objectness else 1
        yield factor * max(scores), np.argmax(scores), *(np.array([x, y, w, h]) * (unit * 2))


def grid(values, anchors, version):
    is_v2 = version == 2
    down, across = values.shape[1:3]
    for anchor, row, column in np.ndindex(len(anchors), down, across):
        x, y, w, h, objectness, *logits = values[0, row, column].reshape(len(anchors), -1)[anchor]
        scores = np.exp(logits) / np.exp(logits).sum() if is_v2 else sigmoid(np.array(logits))
        size = np.exp([w, h]) * anchors[anchor] * ((96 / across, 64 / down) if is_v2 else 1)
        centre = (column + sigmoid(x)) / across * 96, (row + sigmoid(y)) / down * 64
        if version == 5:
            size = (2 * sigmoid(np.array([w, h]))) ** 2 * anchors[anchor]
            centre = (column + 2 * sigmoid(x) - 0.5) / across * 96, (row + 2 * sigmoid(y) - 0.5) / down * 64
        yield sigmoid(objectness) * scores.max(), scores.argmax(), *centre, *size


def fomo(values):
    for (row, column), _ in np.ndenumerate(values[0, ..., 0]):
        scores = values[0, row, column, 1:]
        yield scores.max(), scores.argmax(), 8 * column + 4, 8 * row + 4, 8 * math.sqrt(2), 8 * math.sqrt(2)


PAIRS = np.reshape(ANCHORS, (-1, 2))
FAMILIES = {
    "yolov8": ([(1, 7, CELLS)], {}, lambda y: rows(y[0][0].T, False)),
    "yolov8 split": (
        [(1, 3, CELLS), (1, 4, CELLS)],
        {"as_float": True},
        lambda y: rows(np.r_[y[1][0], y[0][0]].T, False),
    ),
    "yolov8 pixels": (
        [(1, 5, CELLS)],
        {"scale": 0.25, "box_units": "pixels"},
        lambda y: rows(y[0][0].T, False, (1, 1)),
    ),
    "yolov5": ([(1, 3 * CELLS, 7)], {}, lambda y: rows(y[0][0], True)),
    "yolov2": (
        [(1, 4, 6, 16)],
        {"anchors": (1, 2, 3, 1.5), **LOGITS},
        lambda y: grid(y[0], np.array([[1, 2], [3, 1.5]]), 2),
    ),
    "yolov3": (
        [(1, 4, 6, 14), (1, 8, 12, 14)],
        {"anchors": ANCHORS, "decoder": "yolov3", **LOGITS},
        lambda y: [*grid(y[1], PAIRS[:2], 3), *grid(y[0], PAIRS[2:], 3)],
    ),
    "yolov5 planes": (
        [(1, 28, 8, 12)],
        {"anchors": ANCHORS, "decoder": "yolov5", **LOGITS},
        lambda y: grid(np.moveaxis(y[0], 1, -1), PAIRS, 5),
    ),
    "fomo": ([(1, 8, 12, 3)], {}, lambda y: fomo(y[0])),
}


def iou(a, b):
    shared = max(0, min(a[2], b[2]) - max(a[0], b[0])) * max(0, min(a[3], b[3]) - max(a[1], b[1]))
    union = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared
    return shared / union if union else 0


def suppressed(candidates, threshold, overlap):
    kept = []
    for score, label, x, y, w, h in sorted(candidates, key=lambda candidate: -candidate[0]):
        box = (x - w / 2, y - h / 2, x + w / 2, y + h / 2)
        if score > threshold and all(
            other != label or iou(box, corners) <= overlap for _, other, corners in kept
        ):
            kept.append((score, label, box))
    return kept


@pytest.mark.parametrize("name", FAMILIES)
def test_boxes_are_those_that_tflms_outputs_give(tmp_path, name):
    """Noise makes most candidates pass, which is more than one shortlist holds."""
    shapes, options, candidates = FAMILIES[name]
    graph = passing_on(PICTURE, shapes, task="detect", threshold=0.101, iou=0.13, max_boxes=300, **options)
    assert Task.of(graph).output.detector.family == name.split()[0]
    pixels = noise(PICTURE[1:])
    Image.fromarray(pixels.repeat(3, axis=0).repeat(2, axis=1)).save(tmp_path / "large.png")
    model = saved(graph, tmp_path / "m.tflite")
    (result,) = run_model(model, tmp_path / "large.png").results

    outputs = real_outputs(graph, [(pixels[None] ^ 128).view(np.int8)])
    expected = suppressed(candidates(outputs), 0.101, 0.13)
    assert len(expected) > 5
    assert [box["label"] for box in result["boxes"]] == [str(label) for _, label, _ in expected]
    assert [box["score"] for box in result["boxes"]] == pytest.approx(
        [score for score, _, _ in expected], rel=1e-5
    )
    corners = np.clip([box for _, _, box in expected], 0, (96, 64, 96, 64)) * (2, 3, 2, 3)
    assert np.array([box["box"] for box in result["boxes"]]) == pytest.approx(corners, abs=0.02)
    if name in ("yolov3", "yolov5 planes"):
        assert validate(model, tmp_path / "large.png").mismatches == 0  # the NumPy form too


def test_a_float_ssd_is_quantized_and_decoded(tmp_path):
    build = float_ssd(8, (1, 1))
    boxes, classes, scores, count = build.outputs
    model = saved(
        build.graph(scores, boxes, count, classes), tmp_path / "float.tflite"
    )  # as TensorFlow 2 lists them
    np.save(tmp_path / "x.npy", np.random.default_rng(0).random((30, 16, 16, 3), np.float32))
    report = convert_model(
        model, tmp_path / "m.tflite", tmp_path / "x.npy", labels=["???", "cat", "dog"], activations="int8"
    )
    assert report.types == "int8"
    assert "CUSTOM:TFLite_Detection_PostProcess" in report.operators

    Image.fromarray(noise((16, 16, 3))).save(tmp_path / "noise.png")
    (result,) = run_model(report.output, tmp_path / "noise.png", task=TaskOptions(threshold=0)).results
    graph = load_graph(report.output)
    scores, boxes, _, classes = real_outputs(graph, [(noise((1, 16, 16, 3)) ^ 128).view(np.int8)])
    assert [box["label"] for box in result["boxes"]] == [["cat", "dog"][int(number)] for number in classes[0]]
    assert [box["score"] for box in result["boxes"]] == pytest.approx(scores[0])
    assert np.array([box["box"] for box in result["boxes"]]) == pytest.approx(
        16 * boxes[0][:, [1, 0, 3, 2]].clip(0, 1), abs=0.01
    )


@pytest.mark.parametrize(
    ("shapes", "options", "message"),
    [
        ([(1, 300, 6)], {}, "--decoder"),  # finished boxes, as YOLOv10 gives
        ([(1, 4, 6, 18)], LOGITS, "needs its anchors"),
        ([(1, 4, 6, 18)], {"anchors": ANCHORS, "decoder": "yolov3", **LOGITS}, "4 anchors do not fit"),
        ([(1, 4, 6, 14), (1, 8, 12, 14)], {"anchors": ANCHORS, **LOGITS}, "alike in YOLOv3 and YOLOv5"),
        ([(1, 4, 6, 28)], {"anchors": ANCHORS, **LOGITS}, "alike in YOLOv3 and YOLOv5"),  # in pixels
        ([(1, 5)], {"decoder": "yolov8"}, "not what a yolov8 detector gives"),
        ([(1, 7, CELLS)], {"fit": "crop"}, "whole picture"),
        ([(1, 7, CELLS)], {"labels": ["one"]}, "1 labels"),
    ],
)
def test_what_cannot_be_decoded_is_refused(shapes, options, message):
    with pytest.raises(EdgesmithError, match=message):
        passing_on(PICTURE, shapes, task="detect", **options)


def joined_head(parts):
    """A YOLOv8's output, of parts that each have so many rows of one value."""
    build = GraphBuilder(0, "float32")
    x = build.input(PICTURE)
    flat, rows = build.reshape(x, (x.size,)), []
    for count, value in parts:
        shape = (1, count, CELLS)
        cut = [flat, build.integers([0]), build.integers([count * CELLS])]
        grey = build.reshape(build.op("SLICE", cut, build.like(x, (count * CELLS,))), shape)
        factor = Tensor("factor", (1,), x.dtype, data=np.float32([value / BORDER_GREY]))
        rows.append(build.op("MUL", [grey, factor], build.like(grey)))
    return build.graph(build.concatenate(rows, 1))


@pytest.mark.parametrize(
    ("parts", "outcome"),
    [
        ([(4, 50), (3, 0.5)], "pixels"),
        ([(2, 0.5), (2, 0.1), (3, 0.5)], "fractions"),
        ([(4, 0.5), (1, 0.5), (51, 0.5)], "such as key points"),
        ([(67, -6)], "has scores from 0 to 1"),  # distances as bins, and logits
    ],
)
def test_a_yolov8_is_told_from_outputs_of_its_shape(tmp_path, parts, outcome):
    model = saved(joined_head(parts), tmp_path / "m.tflite")
    if outcome in ("pixels", "fractions"):
        assert Task.of(load_graph(model, task="detect")).options.box_units == outcome
        return
    with pytest.raises(EdgesmithError, match=outcome):
        load_graph(model, task="detect")


@pytest.fixture(scope="module")
def annotated(tmp_path_factory):
    """Pictures, a detector, and true boxes near some of those that it finds."""
    folder, random = tmp_path_factory.mktemp("boxes"), np.random.default_rng(0)
    graph = passing_on(
        PICTURE, [(1, 6, CELLS)], task="detect", labels=["traffic light", "car"], fit="letterbox"
    )
    model = saved(graph, folder / "m.tflite")
    pictures = [folder / "data" / "images" / f"{number}.png" for number in range(6)]
    pictures[0].parent.mkdir(parents=True)
    for number, path in enumerate(pictures):
        Image.fromarray(noise((64, 96, 3), number)).save(path)
    found = run_model(model, pictures, task=TaskOptions(threshold=0.01, max_boxes=100)).results
    truths = [
        [
            (box["label"], np.array(box["box"]) + random.uniform(0, 6) * np.array([0, 0, 1, 1]))
            for box in result["boxes"][::4]
        ]
        for result in found
    ]
    truths[-1] = []
    return folder, model, found, truths


def coco_of(truths, crowds):
    ids = {"traffic light": 10, "car": 3}
    boxes = [(image, label, box) for image, each in enumerate(truths) for label, box in each]
    annotations = [
        {
            "id": number + 1,
            "image_id": image,
            "category_id": ids[label],
            "bbox": [*box[:2], *(box[2:] - box[:2])],
        }
        | {"area": 1, "iscrowd": int(crowds and number % 9 == 0)}
        for number, (image, label, box) in enumerate(boxes)
    ]
    images = [
        {"id": image, "file_name": f"{image}.png", "width": 96, "height": 64} for image in range(len(truths))
    ]
    categories = [{"id": 1, "name": "person"}, {"id": 3, "name": "Car"}, {"id": 10, "name": "traffic_light"}]
    return {"images": images, "annotations": annotations, "categories": categories}


def yolo_files(truths):
    def line(label, box):
        centre, size = (box[:2] + box[2:]) / 2 / (96, 64), (box[2:] - box[:2]) / (96, 64)
        return f"{int(label == 'car')} {centre[0]} {centre[1]} {size[0]} {size[1]}\r\n"

    return {
        f"labels/{n}.txt": "".join(line(*each) for each in boxes) for n, boxes in enumerate(truths) if boxes
    }


def voc_files(truths):
    def thing(label, box):
        sides = "".join(
            f"<{side}>{x}</{side}>" for side, x in zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)
        )
        return f"<object><name>{label}</name><bndbox>{sides}</bndbox></object>"

    page = "<annotation><size><width>96</width><height>64</height></size>{}</annotation>"
    return {
        f"Annotations/{n}.xml": page.format("".join(thing(*each) for each in boxes))
        for n, boxes in enumerate(truths)
    }


@pytest.mark.parametrize("form", ["coco", "yolo", "voc"])
def test_ap50_is_pycocotools(annotated, tmp_path, form):
    folder, model, found, truths = annotated
    truth = COCO()
    truth.dataset = coco_of(truths, crowds=form == "coco")
    truth.createIndex()
    files = {
        "coco": {"boxes.json": json.dumps(truth.dataset)},
        "yolo": yolo_files(truths),
        "voc": voc_files(truths),
    }[form]
    shutil.copytree(folder / "data", tmp_path, dirs_exist_ok=True)
    write_files({tmp_path / name: text for name, text in files.items()})
    result = validate(model, tmp_path)

    detections = coco_of(
        [[(box["label"], np.array(box["box"])) for box in each["boxes"]] for each in found], False
    )
    scores = (box["score"] for each in found for box in each["boxes"])
    listed = [
        entry | {"score": score} for entry, score in zip(detections["annotations"], scores, strict=True)
    ]
    evaluation = COCOeval(truth, truth.loadRes(listed), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    assert 0.1 < evaluation.stats[1] < 0.9
    assert (result.mismatches, result.metrics["ap50"]) == (0, pytest.approx(evaluation.stats[1], abs=1e-6))


def test_drawings_replace_only_their_own_kind(annotated, tmp_path):
    folder, model, _, _ = annotated
    picture, few = folder / "data" / "images" / "0.png", TaskOptions(max_boxes=1)
    (tmp_path / "0.png").write_bytes(b"the user's")
    with pytest.raises(EdgesmithError, match="--force"):
        run_model(model, picture, output=tmp_path)
    with pytest.raises(EdgesmithError, match="an input"):
        run_model(model, picture, output=picture.parent, force=True)
    run_model(model, picture, output=tmp_path, task=few, force=True)
    ((box,),) = (result["boxes"] for result in run_model(model, picture, output=tmp_path, task=few).results)
    x0, _, x1, y1 = map(int, box["box"])
    changed = (np.asarray(Image.open(tmp_path / "0.png")) != noise((64, 96, 3))).any(axis=-1)
    assert changed[min(y1, 63), x0:x1].all()


def test_a_public_yolov8_has_its_reference_precision(real_data, tmp_path):
    """0.351 is from tflite-micro's outputs and pycocotools, with bilinear resizing."""
    packed = real_data / "tasks" / "detectors" / "yolov8n_192_person.tflite.gz"
    (tmp_path / "m.tflite").write_bytes(gzip.decompress(packed.read_bytes()))
    result = validate(
        tmp_path / "m.tflite", real_data / "tasks" / "coco.tar.gz", task="detect", labels=["person"]
    )
    assert (result.mismatches, result.metrics["ap50"]) == (0, pytest.approx(0.351, abs=0.01))
