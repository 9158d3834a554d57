"""`adapt`: tied channels, budgets, new classes, and resuming."""

import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from edgesmith.common.data import wrap_arrays
from edgesmith.common.errors import EdgesmithError
from edgesmith.convert.accuracy import agreement
from edgesmith.convert.adaptation.channels import Channels
from edgesmith.convert.adaptation.material import open_material
from edgesmith.convert.adaptation.pruning import Pruning
from edgesmith.convert.adaptation.school import School
from edgesmith.convert.adaptation.surgery import resized, trainable
from edgesmith.convert.building import constant
from edgesmith.convert.describing import with_task
from edgesmith.convert.graph.ir import Graph
from edgesmith.convert.graph.operators.definition import count_macs
from edgesmith.convert.graph.writer import write_tflite
from edgesmith.convert.importers.opening import open_source
from edgesmith.convert.loading import load_graph
from edgesmith.convert.training.journal import Journal
from edgesmith.convert.training.lessons import Lesson
from edgesmith.convert.training.loop import Trainer
from edgesmith.convert.weights import bias_of, with_weights
from edgesmith.firmware_gen import targets
from edgesmith.firmware_gen.targets.board import DEFAULT_BOARD
from edgesmith.host_tools.adapt.adapt import adapt_model
from edgesmith.host_tools.adapt.meter import Meter
from edgesmith.host_tools.profile.measure import profile_model
from edgesmith.tasks.labels import labels_from_metadata
from edgesmith.tasks.options import TaskOptions
from edgesmith.tasks.sound.recipe import AudioRecipe
from edgesmith.tasks.task import Task
from PIL import Image
from support.conversions import FloatModel
from support.graphs import run_tflm
from support.small_models import saved
from support.task_models import float_ssd


def macs(graph):
    return sum(map(count_macs, graph.ops))


def classifier(size=16):
    model = FloatModel(size, size, 3)
    x = model.conv(model.conv(model.x, 16, 3, undo=128, activation="RELU"), 32, 3, activation="RELU")
    scores = model.unary("SOFTMAX", model.scores(model.reduce("MEAN", x, [1, 2]), 7))
    return model, Graph(model.ops, [model.x], [scores])


def test_channels_are_tied_across_sums_depthwise_layers_gates_and_concatenations():
    model = FloatModel(4, 4, 3)
    trunk = model.conv(model.x, 8, activation="RELU")
    filters = constant(model.random.normal(size=(1, 3, 3, 8)))
    x = model.binary("ADD", trunk, model.conv(model.conv(trunk, 12), 8))
    x = model.windowed("DEPTHWISE_CONV_2D", [x, filters, constant(np.zeros(8))], 8)
    x = model.binary("MUL", x, model.unary("LOGISTIC", model.conv(model.reduce("MEAN", x, [1, 2]), 8)))
    x = model.binary("ADD", model.concatenate([x, model.conv(model.x, 6), model.x], 3), np.arange(17.0))
    graph = Graph(model.ops, [model.x], [model.scores(x)])
    channels = Channels(graph)
    assert [len(group) for group in channels.groups()] == [8, 12, 6]

    # Without some channels, it computes what it does when their readers ignore them.
    kept = np.ones(channels.count, bool)
    kept[np.concatenate([group[1::3] for group in channels.groups()])] = False

    def ignoring(op):
        if op.kind not in ("CONV_2D", "FULLY_CONNECTED"):
            return op
        mask = np.resize(kept[channels.numbers[op.input()]], op.input(1).shape[-1])
        return with_weights(op, op.input(1).values * mask, bias_of(op))

    narrow, masked = (
        channels.narrowed(kept),
        Graph(list(map(ignoring, graph.ops)), graph.inputs, graph.outputs),
    )
    assert macs(narrow) < 0.7 * macs(graph)
    assert agreement(masked, narrow, [model.samples(4)[:, None]]).signal_db > 90


def test_channels_that_others_predict_go_first_and_are_made_up_for():
    model = FloatModel(4, 4, 8)
    weights = np.tile(model.random.normal(size=(8, 1, 1, 8)), (2, 1, 1, 1))
    twice = model.windowed("CONV_2D", [model.x, constant(weights)], 16, fused_activation_function="RELU")
    graph = Graph(model.ops, [model.x], [model.conv(model.conv(twice, 16, activation="RELU"), 16)])
    pruning = Pruning(graph, [model.samples(256)[:, None]], macs)
    narrow = pruning.graph(pruning.kept_for(np.array([0.71, 1, 1])))
    assert [op.output.shape[3] for op in narrow.ops] == [8, 16, 16]
    assert agreement(graph, narrow, [model.samples(16)[:, None]]).signal_db > 40


def test_no_more_channels_go_than_the_goal_needs():
    model = FloatModel(16, 16, 4)
    wide = model.conv(model.x, 8, activation="RELU")
    graph = Graph(model.ops, [model.x], [model.conv(model.conv(model.conv(wide, 64), 64), 4)])
    pruning = Pruning(graph, [model.samples(32)[:, None]], macs)
    for share in np.linspace(0.3, 0.95, 14):
        kept = pruning.kept_for(np.array([share, 1, 1]))
        assert macs(pruning.graph(kept)) <= share * macs(graph)
        for group in (group for group in pruning.groups if not kept[group].all()):
            more = kept.copy()
            more[group[~kept[group]][:8]] = True
            assert macs(pruning.graph(more)) > share * macs(graph)


@pytest.mark.parametrize("name", ["cnn", "mobile", "residual", "unet", "signal", "transformer"])
def test_pytorch_exports_can_be_pruned(name, monkeypatch):
    monkeypatch.setattr("edgesmith.convert.adaptation.pruning._UNIT", 1)  # their layers are that narrow
    graph = trainable(load_graph(Path(__file__).parent / "pytorch" / f"{name}.onnx"))
    batch = [np.random.default_rng(0).normal(size=(32, *graph.inputs[0].shape)).astype(np.float32)]
    pruning = Pruning(graph, batch, macs)
    narrow = pruning.graph(pruning.kept_for(np.array([0.9, 1, 1])))
    assert macs(narrow) < macs(graph)
    assert agreement(graph, narrow, batch).signal_db > 8


def test_only_a_model_that_pools_takes_a_smaller_picture():
    assert macs(resized(classifier()[1], 8, 8)) < 0.26 * macs(classifier()[1])
    model = FloatModel(8, 8, 3)
    assert resized(Graph(model.ops, [model.x], [model.scores(model.conv(model.x, 4))]), 4, 4) is None


@pytest.fixture
def colours(tmp_path):
    model, graph = classifier()
    for channel, name in enumerate(["red", "green", "blue"]):
        (folder := tmp_path / "pictures" / name).mkdir(parents=True)
        for number in range(40):
            pixels = model.random.integers(0, 150, (20, 20, 3)) + 100 * np.eye(3, dtype=int)[channel]
            Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{number}.png")
    return model.save(tmp_path, *graph.outputs), tmp_path / "pictures", tmp_path / "out.tflite"


def test_new_classes_within_a_budget(colours):
    limit = 0.85 * profile_model(colours[0], calibration=colours[1], least_ram=False).ms
    result = adapt_model(*colours, new_classes=True, max_ms=limit, epochs=10)
    assert result.original_ms > limit and result.accuracy > 0.9
    assert 0.7 * limit < result.ms <= limit
    graph = load_graph(result.output)
    assert labels_from_metadata(graph.metadata) == ["blue", "green", "red"]
    run_tflm(result.output.read_bytes(), [[np.zeros(graph.inputs[0].shape, np.int8)]])
    assert "<circle" in result.page.read_text(encoding="utf-8")
    assert not list(result.output.parent.glob("*.checkpoint.*"))


def test_a_budget_out_of_reach_keeps_what_was_reached(tmp_path, monkeypatch):
    monkeypatch.setattr("edgesmith.convert.adaptation.shrinking._MOST_ROUNDS", 1)
    model, graph = classifier(4)
    with pytest.raises(
        EdgesmithError, match=r"over --max-flash 100\. It takes .* kept as .*out\.checkpoint\.tflite"
    ):
        adapt_model(
            model.save(tmp_path, *graph.outputs),
            128 * model.samples(),
            tmp_path / "out.tflite",
            max_flash=100,
            epochs=2,
        )
    assert macs(load_graph(tmp_path / "out.checkpoint.tflite")) < macs(graph) / 4
    assert not (tmp_path / "out.tflite").exists()


def test_what_cannot_work_is_refused_before_training(colours):
    model, pictures, output = colours
    x = np.random.default_rng(0).normal(size=(60, 16, 16, 3))
    for data, options, message in [
        (pictures, {}, "nothing to adapt"),
        (pictures, {"max_ms": 1}, "--new-classes"),
        (x[:20], {"max_ms": 1}, "20 samples"),
        (x[:, :9], {"max_ms": 1}, "the model takes"),
        (x, {"new_classes": True}, "no class labels"),
        (wrap_arrays([x], np.zeros(60, int)), {"new_classes": True}, "only one class"),
        (wrap_arrays([x], np.arange(60) // 57), {"new_classes": True}, "'1' has 3 samples"),
    ]:
        with pytest.raises(EdgesmithError, match=message):
            adapt_model(model, data, output, **options)
    output.with_suffix(".html").write_text("mine", encoding="utf-8")
    with pytest.raises(EdgesmithError, match=r"out\.html would be replaced"):
        adapt_model(*colours, new_classes=True)


def material_of(model, data, task=None, new_classes=False):
    return open_material(open_source(model, None, ".keras"), data, task, None, None, new_classes, 0)


def test_accuracy_is_never_measured_on_what_was_trained_on(colours, tmp_path):
    model, data = colours[0], tmp_path / "parts"
    shutil.copytree(colours[1], data / "train")
    material = material_of(model, data, new_classes=True)
    assert sorted(material.test.indices) == sorted(material.lesson.held_out)

    shutil.copytree(colours[1], data / "test")
    assert material_of(model, data, new_classes=True).test.split == "test"
    (data / "test" / "red").rename(data / "test" / "pink")
    with pytest.raises(EdgesmithError, match=r"'pink' .* is not among"):
        material_of(model, data, new_classes=True)
    shutil.rmtree(data / "train")
    with pytest.raises(EdgesmithError, match="only a test part"):
        material_of(model, data, new_classes=True)


@pytest.mark.parametrize(("classes", "logs", "spared"), [(2, 10, 2), (3, 2, 3), (3, 1, 0), (10, 1, 0)])
def test_whole_logs_of_every_class_are_held_out(tmp_path, classes, logs, spared):
    for number in range(classes * logs):
        (folder := tmp_path / "logs" / f"class {number % classes}").mkdir(exist_ok=True, parents=True)
        (folder / f"{number}.csv").write_text(f"{number},0\n" * 160, encoding="utf-8")
    model = FloatModel(8, 2)
    path = model.save(tmp_path, model.unary("SOFTMAX", model.scores(model.x, classes)))
    material = material_of(path, tmp_path / "logs")
    lesson = material.lesson
    parts = (lesson.held_out, lesson.trained)
    assert [len(np.unique(lesson.labels[numbers])) for numbers in parts] == [classes, classes]
    held_out, trained = (set(lesson.batch(numbers)[0][:, 0, 0, 0]) for numbers in parts)
    assert len(held_out - trained) == spared
    assert len(material.test or ()) == 20 * spared
    low, high = lesson.accuracy(material.start, lesson.batch(lesson.held_out), lesson.held_out).interval
    assert high - low > 0.3  # a log's windows are alike, so they count as one


def test_a_smaller_anomaly_model_gets_its_own_threshold(tmp_path):
    model = FloatModel(6)
    graph = Graph(model.ops, [model.x], [model.scores(model.scores(model.x, 8), 6)])
    path = saved(with_task(graph, TaskOptions("anomaly", threshold=0.001)), tmp_path / "m.tflite")

    def threshold(task):
        material = material_of(path, model.samples(), task)
        return Task.of(material.quantize(material.start, material.lesson)).options.threshold

    assert threshold(None) > 1
    assert threshold(TaskOptions(threshold=0.5)) == 0.5


def test_a_keyword_model_still_listens_with_new_classes(tmp_path):
    model = FloatModel(49, 10, 1)
    path = model.save(tmp_path, model.unary("SOFTMAX", model.scores(model.conv(model.x, 4), 12)))
    options = TaskOptions(audio=AudioRecipe(coefficients=10))
    material = material_of(path, wrap_arrays([model.samples()], np.arange(64) % 2), options, True)
    assert Task.of(material.start).output.kind == "listen"


def test_an_ssd_is_pruned_behind_its_post_processing_to_fit_the_ram(tmp_path):
    build = float_ssd(32, (3, 3))
    model = saved(build.graph(*build.outputs), tmp_path / "ssd.tflite")
    x, output = np.random.default_rng(0).random((60, 16, 16, 3), np.float32), tmp_path / "out.tflite"
    with pytest.raises(EdgesmithError, match="is a detector"):
        adapt_model(model, x, output, new_classes=True)

    material = material_of(model, x)
    whole = material.quantize(material.start, material.lesson)
    limit = int(Meter(DEFAULT_BOARD, None, 0, None).use(whole)[1]) - 200
    result = adapt_model(model, x, output, max_ram=limit, epochs=2)
    assert result.after.ram_bytes <= limit < result.before.ram_bytes
    assert result.steps[-1].signal_db > 10
    assert Task.of(load_graph(output)).output.kind == "detect"


def test_a_model_that_is_too_large_for_the_board_can_be_shrunk_to_fit(tmp_path):
    model = FloatModel(256)
    hidden = model.unary("RELU", model.scores(model.x, 400))
    path, board = model.save(tmp_path, model.scores(hidden, 4)), tmp_path / "small.toml"
    shipped = Path(targets.__file__).parent / "boards" / f"{DEFAULT_BOARD}.toml"
    board.write_text(shipped.read_text("utf-8").replace("size_kib = 8192", "size_kib = 128"), "utf-8")
    job = (path, model.samples(), tmp_path / "out.tflite")
    for budget in ({"max_ms": 0.01}, {"max_flash": 1 << 20}):
        with pytest.raises(EdgesmithError, match=r"bytes of flash.*--max-flash"):
            adapt_model(*job, board=board, **budget)
    result = adapt_model(*job, board=board, max_flash=90_000, epochs=1)
    assert profile_model(result.output, board=board, least_ram=False).flash_bytes <= 90_000


def test_ctrl_c_between_runs_of_training_names_the_checkpoint(colours, monkeypatch, capsys):
    def interrupted(job, graph, use):
        job.school.journal.finish("run", graph, 0.0)
        raise KeyboardInterrupt

    monkeypatch.setattr("edgesmith.host_tools.adapt.job.Job.run", interrupted)
    with pytest.raises(KeyboardInterrupt):
        adapt_model(*colours, new_classes=True)
    assert "resumes from" in capsys.readouterr().err


def test_a_run_resumes_after_ctrl_c_as_if_unbroken(tmp_path, monkeypatch, ctrl_c_works):
    model, graph = classifier(4)
    examples = wrap_arrays([128 * model.samples(100)], np.arange(100) % 7)

    def trained(name, identity="job"):
        school = School(Lesson.of(graph, examples, 0), Journal(tmp_path / name, identity), 0)
        return write_tflite(school.train("run", graph, 12, 0.05)[0])

    unbroken, batch, steps = trained("whole.npz"), Trainer._batch, []

    def interrupting(self, step):
        steps.append(step)
        if len(steps) == 5:
            signal.raise_signal(signal.SIGINT)
        return batch(self, step)

    monkeypatch.setattr(Trainer, "_batch", interrupting)
    with pytest.raises(KeyboardInterrupt):
        trained("broken.npz")
    with pytest.raises(EdgesmithError, match="another model"):
        trained("broken.npz", "another job")
    assert trained("broken.npz") == trained("broken.npz") == unbroken
    assert steps == list(range(12))
