import numpy as np
import pytest
from edgesmith.common.errors import EdgesmithError
from edgesmith.convert.loading import load_graph
from edgesmith.host_tools.run import run_model
from edgesmith.host_tools.validate import validate
from PIL import Image
from sklearn.metrics import jaccard_score
from support.graphs import GraphBuilder, run_tflm
from support.small_models import noise, saved
from support.task_models import passing_on, real_outputs

LABELS = ["background", "road", "car", "sky"]


def test_a_picture_segmenter_gives_tflms_masks_and_scikit_learns_iou(tmp_path):
    build = GraphBuilder(0)
    graph = build.graph(
        build.conv(build.input((1, 12, 16, 3), scale=1 / 128, zero_point=0), 4, padding="SAME")
    )
    model, random, masks, truths = saved(graph, tmp_path / "m.tflite"), np.random.default_rng(0), [], []
    for folder in ("images", "masks"):
        (tmp_path / "data" / folder).mkdir(parents=True)
    for number in range(4):
        pixels = noise((12, 16, 3), number)
        masks.append(real_outputs(graph, [(pixels[None] ^ 128).view(np.int8)])[0][0].argmax(axis=-1))
        large = masks[-1].repeat(2, axis=0).repeat(3, axis=1)
        truths.append(
            np.where(random.random(large.shape) < 0.3, random.choice([0, 2, 255], large.shape), large)
        )
        Image.fromarray(pixels.repeat(2, axis=0).repeat(3, axis=1)).save(
            tmp_path / "data" / "images" / f"{number}.png"
        )
        Image.fromarray(truths[-1].astype(np.uint8)).save(tmp_path / "data" / "masks" / f"{number}.png")

    (result,) = run_model(
        model, tmp_path / "data/images/0.png", labels=LABELS, output=tmp_path / "out.png"
    ).results
    assert (result["mask"] == masks[0]).all()
    assert result["shares"] == pytest.approx({LABELS[n]: (masks[0] == n).mean() for n in np.unique(masks[0])})
    changed = (np.asarray(Image.open(tmp_path / "out.png")) != np.asarray(Image.open(result["file"]))).any(
        axis=-1
    )
    assert (changed[::2, ::3] == (masks[0] > 0))[:, -3:].mean() > 0.9  # beside the legend

    truth, predicted = np.array(truths), np.array(masks).repeat(2, axis=1).repeat(3, axis=2)
    scored = validate(model, tmp_path / "data", labels=LABELS)
    expected = jaccard_score(truth[truth != 255], predicted[truth != 255], average="macro")
    assert (scored.samples, scored.mismatches, scored.metrics["mean_iou"]) == (4, 0, pytest.approx(expected))
    (tmp_path / "data" / "masks" / "2.png").unlink()
    with pytest.raises(EdgesmithError, match=r"2.png has no mask"):
        validate(model, tmp_path / "data", labels=LABELS)


@pytest.mark.parametrize(
    ("shape", "expected"),
    [((1, 2, 6, 8), lambda y: y[0].argmax(axis=0)), ((1, 6, 8, 1), lambda y: y[0, ..., 0] > 0.5)],
)
def test_classes_that_come_first_and_a_single_sigmoid(tmp_path, shape, expected):
    graph = passing_on((1, 12, 16, 3), [shape], task="segment")
    Image.fromarray(noise((12, 16, 3))).save(tmp_path / "noise.png")
    (result,) = run_model(saved(graph, tmp_path / "m.tflite"), tmp_path / "noise.png").results
    mask = expected(real_outputs(graph, [(noise((1, 12, 16, 3)) ^ 128).view(np.int8)])[0])
    assert (result["mask"] == mask).all()
    assert result["shares"]["1"] == pytest.approx(mask.mean())


def test_the_shipped_pointnet_gives_tflms_classes(tmp_path):
    graph = load_graph("zoo:pointnet")
    points = np.random.default_rng(0).integers(-128, 128, graph.inputs[0].shape, np.int8)
    np.save(tmp_path / "points.npy", points)
    (result,) = run_model("zoo:pointnet", tmp_path / "points.npy").results
    assert (result["mask"] == run_tflm(graph, [[points]])[0][0][0].argmax(axis=-1)).all()
