"""What a model takes and gives is decided once, and never guessed."""

import json

import numpy as np
import pytest
from edgesmith.common.errors import EdgesmithError
from edgesmith.convert.conversion import convert_model
from edgesmith.convert.describing import with_task
from edgesmith.convert.loading import load_graph
from edgesmith.host_tools.demo import SAMPLES
from edgesmith.host_tools.run import run_model
from edgesmith.host_tools.validate import validate
from edgesmith.tasks.inputs.arrays import CHANNELS_FIRST_KEY
from edgesmith.tasks.options import TaskOptions
from edgesmith.tasks.runs import Batch
from edgesmith.tasks.task import Task
from support.graphs import GraphBuilder
from support.small_models import classifier, saved
from support.task_models import passing_on


def kinds(graph):
    task = Task.of(graph)
    return task.input.kind, task.output.kind


@pytest.mark.parametrize(
    ("shape", "kind"),
    [
        ((1, 96, 96, 1), "picture"),
        ((1, 120, 160, 1), "picture"),
        ((1, 3, 20, 50), "picture"),
        ((1, 49, 10, 1), "arrays"),  # MFCCs
        ((1, 49, 40, 1), "arrays"),
        ((1, 128, 1, 3), "arrays"),  # an accelerometer
        ((1, 128, 9), "arrays"),
    ],
)
def test_an_input_is_a_picture_only_if_that_is_plain_or_stated(shape, kind):
    graph = passing_on(shape, [(1, 2)])
    assert kinds(graph)[0] == kind
    assert kinds(with_task(graph, TaskOptions(input="picture")))[0] == "picture"


def test_features_refuse_a_photograph(tmp_path):
    model = saved(classifier((1, 49, 10, 1)), tmp_path / "m.tflite")
    with pytest.raises(EdgesmithError, match="not plainly a picture"):
        run_model(model, SAMPLES / "star" / "0.png")


def test_only_labels_a_softmax_or_the_user_make_a_classifier(capsys):
    vector, grid = (passing_on((1, 16, 16, 3), [shape]) for shape in [(1, 2), (1, 4, 4, 2)])
    assert kinds(classifier())[1] == "classify"
    assert kinds(vector)[1] == kinds(grid)[1] == "raw"
    assert kinds(with_task(vector, labels=["no", "yes"]))[1] == "classify"
    assert kinds(load_graph("zoo:pointnet")) == ("arrays", "segment")
    assert kinds(with_task(grid, labels=["background", "face"]))[1] == "raw"
    assert "--task detect or --task segment" in capsys.readouterr().err
    with pytest.raises(EdgesmithError, match="3 labels"):
        with_task(vector, labels=["a", "b", "c"])
    with pytest.raises(EdgesmithError, match="scores 16 positions"):
        with_task(grid, "classify")


def test_an_autoencoder_gets_no_accuracy_and_fails_its_gate(tmp_path):
    np.savez(tmp_path / "data.npz", x=np.random.default_rng(0).random((6, 40)), y=[0, 1] * 3)
    result = validate(saved(passing_on((1, 40), [(1, 40)]), tmp_path / "m.tflite"), tmp_path / "data.npz")
    assert (result.task, result.accuracy, result.metrics) == ("raw", None, {})
    with pytest.raises(EdgesmithError, match="not measured"):
        result.require(min_accuracy=0.5)


def test_logits_that_happen_to_lie_between_0_and_1_are_still_logits(tmp_path):
    graph = passing_on((1, 2), [(1, 2)], scale=1 / 32, zero_point=0, task="classify")
    np.save(tmp_path / "x.npy", np.array([[1, 31 / 32], [33 / 32, 1]], np.float32))
    (result,) = run_model(saved(graph, tmp_path / "m.tflite"), tmp_path / "x.npy").results
    assert [window["score"] for window in result["windows"]] == pytest.approx([0.5078] * 2, abs=1e-4)


def test_convert_and_validate_agree_on_channel_order_and_class_count(tmp_path):
    """Either order of the axes fits this input, and ARG_MAX hides the number of classes."""
    build = GraphBuilder(0)
    x = build.input((1, 3, 3, 3), scale=1 / 128, zero_point=0)
    scores = build.op(
        "SLICE", [build.reshape(x, (27,)), build.integers([0]), build.integers([5])], build.like(x, (5,))
    )
    graph = build.graph(
        build.op(
            "ARG_MAX",
            [build.reshape(scores, (1, 5)), build.integers(1)],
            build.tensor((1,), "int32"),
            output_type="INT32",
        )
    )
    graph.metadata[CHANNELS_FIRST_KEY] = b"1"
    last = np.random.default_rng(0).permuted(np.tile(np.arange(27) / 32, (50, 1)), axis=1)
    first = np.moveaxis(last.reshape(50, 3, 3, 3), -1, 1)
    data = tmp_path / "data.npz"
    np.savez(data, x=first, y=last[:, :5].argmax(axis=1))
    model = saved(graph, tmp_path / "m.tflite")
    report = convert_model(model, tmp_path / "out.tflite", evaluation=data, labels=list("abcde"))
    assert report.int8_accuracy == validate(report.output, data).accuracy == 1


def test_a_float_input_takes_its_range_from_the_first_quantize():
    build = GraphBuilder(0)
    x = build.input((1, 8, 8, 3), "float32")
    graph = build.graph(build.op("QUANTIZE", [x], build.tensor(x.shape, "int8", 1 / 255, -128)))
    picture = Task.of(graph).picture
    (values,) = picture.encode(Batch(pixels=np.full((1, 8, 8, 3), (0, 51, 255), np.uint8)))
    assert values[0, 0, 0, 0] == pytest.approx([0, 0.2, 1])
    assert (picture.scaling.mean, picture.scaling.std) == ((0,), pytest.approx((255,)))
    assert "0 to 1" in picture.describe()


def test_options_travel_in_the_model(tmp_path, edgesmith):
    model, out = saved(passing_on((1, 6), [(1, 2)]), tmp_path / "m.tflite"), tmp_path / "out.tflite"
    edgesmith("convert", model, "-o", out, "--names", "heat, damp", "--units", "°C,%", "--window", "2")
    (tmp_path / "log.csv").write_text("0.5,0.25,0\n0,0,0\n", encoding="utf-8")
    assert edgesmith("run", out, tmp_path / "log.csv").stdout.endswith(
        "log.csv: heat = 0.5 °C; damp = 0.25 %\n"
    )


def test_stored_tasks_open_and_newer_or_damaged_ones_are_refused():
    def stored(**fields):
        return TaskOptions.from_metadata({"edgesmith.task": json.dumps(fields).encode()})

    assert stored(version=1, task="detect", anchors=[1, 2]) == TaskOptions("detect", anchors=(1.0, 2.0))
    with pytest.raises(EdgesmithError, match="newer"):
        stored(version=99, unheard_of=1)
    for damaged in ({"window": "many"}, {"anchors": 3}, {"unheard_of": 1}, {"names": ["\ud800"]}):
        with pytest.raises(EdgesmithError, match="damaged"):
            stored(version=1, **damaged)


def test_a_model_that_an_earlier_release_wrote_keeps_its_task():
    task = Task.of(load_graph("zoo:demo"))
    assert (task.picture.fit, task.picture.preprocessing.std) == ("crop", (127.5,))
    assert task.output.labels == ["circle", "square", "star", "triangle"]
