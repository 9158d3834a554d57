"""Sensor logs: how they are read, cut into windows and scored."""

import ctypes
import subprocess
import zipfile

import numpy as np
import pytest
from edgesmith.common.errors import EdgesmithError
from edgesmith.common.files import write_files
from edgesmith.common.preprocessing import Preprocessing
from edgesmith.convert.conversion import convert_model
from edgesmith.convert.describing import with_task
from edgesmith.convert.loading import load_graph
from edgesmith.firmware_gen.compiler import compile_graph
from edgesmith.host_tools.validate import validate
from edgesmith.tasks.options import TaskOptions
from edgesmith.tasks.runs import Batch
from edgesmith.tasks.task import Task
from sklearn import metrics
from support.graphs import GraphBuilder, run_tflm
from support.programs import need_program
from support.small_models import classifier, saved
from support.task_models import passing_on

READINGS = np.round(np.random.default_rng(0).normal(size=(12, 3)), 3)


def lines(form, readings=READINGS):
    return "".join(form.format(*row, t=20 * number) + "\n" for number, row in enumerate(readings))


def signals(tmp_path, text, shape=(1, 4, 3), **options):
    (path := tmp_path / "log.csv").write_bytes(text.encode())
    graph = with_task(passing_on(shape, [(1, 2)]), TaskOptions(**options), data=path)
    return [batch.signal for batch in Task.of(graph).input.read(path)]


@pytest.mark.parametrize(
    "text",
    [
        lines("{},{},{}"),
        lines(" {},  {},  {}").replace("\n", "\r\n"),
        lines("{} {} {}"),
        lines("{t}\t{}\t{}\t{}"),
        lines("{};{};{}").replace(".", ","),
        "\ufeffx,y,z\n" + lines("{},{},{},"),
        "Logger 2, rev B\n\n# timestamp,ax,ay,az\n" + lines("{t},{},{},{}"),
        "Time (ms);X;Y;Z\n[ms];[g];[g];[g]\n" + lines("{t};{};{};{}").replace(".", ","),
        "when,x,y,z,note\n" + lines('2024-05-01 10:00:00.{t:03},{},{},{},"fine, mostly"'),
        ",0,1,2\n" + lines("{t},{},{},{}"),
        "x,y,z,label\n" + lines("{},{},{},2"),
        "time,seconds_elapsed,x,y,z\n" + lines("1700000{t:03},{t},{},{},{}"),
        ",timestamp,x,y,z\n" + lines("{t},{t},{},{},{}"),
        lines("{t},{},{},{};"),
        lines("12:01:02.{t:03} -> {},{},{}"),
        "[2024-05-01 10:00:00.000] x,y,z\n" + lines("[2024-05-01 10:00:00.{t:03}] {},{},{}"),
    ],
)
@pytest.mark.parametrize("shape", [(1, 4, 3), (1, 12)])
def test_logs_as_loggers_write_them(tmp_path, text, shape):
    (signal,) = signals(tmp_path, text, shape)
    assert signal == pytest.approx(READINGS)


def test_columns_are_found_by_name_or_number(tmp_path):
    text = "Z,temp,X,Y\n" + lines("{2},21.5,{0},{1}")
    for columns in ("x,y,z", "3,4,1"):
        assert signals(tmp_path, text, columns=columns)[0] == pytest.approx(READINGS)
    with pytest.raises(EdgesmithError, match=r"4 columns \(Z, temp, X, Y\).*--columns"):
        signals(tmp_path, text, shape=(1, 5, 3))
    with pytest.raises(EdgesmithError, match="no column 'w'"):
        signals(tmp_path, text, columns="x,y,w")


@pytest.mark.parametrize(
    "gap", ["100,0.1,,0.3\n120", "100,0.1\n120", "100,nan,0.2,0.3\n120", "t,x,y,z\n120", "5000", "0"]
)
def test_no_window_spans_a_gap(tmp_path, gap):
    before = "t,x,y,z\n" + lines("{t},{},{},{}", READINGS[:5])
    start = int(gap.split("\n")[-1])
    after = "".join(f"{start + 20 * n},{x},{y},{z}\n" for n, (x, y, z) in enumerate(READINGS[5:]))
    first, second = signals(tmp_path, before + gap.removesuffix(str(start)) + after)
    assert (first, second) == (pytest.approx(READINGS[:5]), pytest.approx(READINGS[5:]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (lines("{},{},{}", READINGS[:3]), "no 4 readings in a row"),
        (lines("{},{},{}") + "1,oops,3\n", "line 13: 'oops'"),
        ("time,x,y,z\n" + lines("-{t},{},{},{}"), "runs backwards"),
        ("x,y,z\n", "no rows of numbers"),
        ("", "no rows of numbers"),
    ],
)
def test_a_bad_log_gets_one_message(tmp_path, text, message):
    with pytest.raises(EdgesmithError, match=message):
        signals(tmp_path, text)


@pytest.mark.parametrize(("shape", "stride"), [((1, 5, 3), 2), ((1, 3, 5), 7)])
def test_the_ring_buffer_takes_pieces_of_any_length(tmp_path, shape, stride):
    need_program("gcc")
    graph = passing_on(shape, [(1, 2)], 1 / 32, 5, window=5, stride=stride)
    graph = with_task(graph, preprocessing=Preprocessing((1, 0, -2), (0.5, 2, 1)))
    write_files({tmp_path / name: text for name, text in compile_graph(graph).files.items()})
    strict = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror"]
    subprocess.run(
        ["gcc", *strict, "-shared", "-fPIC", "model.c", "model_series.c", "-o", "m.so"],
        cwd=tmp_path,
        check=True,
    )
    library, random = ctypes.CDLL(str(tmp_path / "m.so")), np.random.default_rng(0)
    library.model_input.restype = ctypes.c_void_p
    signal = (random.integers(-400, 400, (200, 3)) / 128).astype(np.float32)  # with ties and clipping

    made, done, is_ready = [], 0, ctypes.c_int()
    while done < len(signal):
        piece = signal[done : done + random.integers(0, 12)]
        done += library.model_feed(piece.tobytes(), len(piece), ctypes.byref(is_ready))
        made += [ctypes.string_at(library.model_input(0), 15)] * is_ready.value
    scaled = (signal - [1, 0, -2]) / [0.5, 2, 1] * 32
    levels = np.clip(np.trunc(scaled + np.copysign(0.5, scaled)) + 5, -128, 127).astype(np.int8)
    windows = [levels[start : start + 5] for start in range(0, 196, stride)]
    assert made == [(window if shape[1] == 5 else window.T).tobytes() for window in windows]
    assert made == [window.tobytes() for window in Task.of(graph).input.encode(Batch(signal=signal))[0]]


def test_class_folders_of_logs_give_tflms_accuracy_by_window(tmp_path):
    graph, random, right = classifier((1, 4, 3), classes=3), np.random.default_rng(0), []
    with zipfile.ZipFile(tmp_path / "logs.zip", "w") as archive:
        for number in range(9):
            levels = random.integers(-128, 128, (14 + number, 3))
            archive.writestr(f"{'abc'[number % 3]}/{number}.csv", lines("{},{},{}", levels / 128))
            windows = [[levels[None, at : at + 4].astype(np.int8)] for at in range(0, len(levels) - 3, 2)]
            right += [scores.argmax() == number % 3 for (scores,) in run_tflm(graph, windows)]
    result = validate(saved(graph, tmp_path / "m.tflite"), tmp_path / "logs.zip", task=TaskOptions(stride=2))
    assert (result.samples, result.mismatches, result.accuracy) == (len(right), 0, np.mean(right))


def test_a_target_column_gives_errors_and_gates(tmp_path):
    x, y = np.random.default_rng(0).integers(0, 256, (2, 30)) / 256
    (tmp_path / "log.csv").write_text("load,wear\n" + lines("{},{}", np.c_[x, y]), encoding="utf-8")
    model = saved(passing_on((1, 3, 1), [(1, 1)]), tmp_path / "m.tflite")  # gives each window's first reading
    result = validate(model, tmp_path / "log.csv", task=TaskOptions(target="wear", stride=1))
    expected = {
        "mae": metrics.mean_absolute_error(y[2:], x[:-2]),
        "rmse": metrics.root_mean_squared_error(y[2:], x[:-2]),
    }
    assert (result.task, result.metrics) == ("regress", pytest.approx(expected))
    with pytest.raises(EdgesmithError, match="no column 'tear'"):
        validate(model, tmp_path / "log.csv", task=TaskOptions(columns="load", target="tear"))
    result.require(max_mae=expected["mae"] + 1e-6)
    with pytest.raises(EdgesmithError, match="past --max-rmse"):
        result.require(max_rmse=expected["rmse"] - 1e-6)


def test_an_anomaly_threshold_comes_from_the_normal_data(tmp_path):
    build, random = GraphBuilder(0), np.random.default_rng(0)
    x = build.input((1, 8), scale=1 / 32, zero_point=0)
    graph = build.graph(build.op("RELU", [x], build.like(x)))  # it cannot rebuild what is negative
    scores = {}
    for name, middle in (("idle", 20), ("idle fast", 25), ("worn", 0)):
        levels = np.round(random.normal(middle, 20, (300, 8))).clip(-128, 127)
        write_files({tmp_path / "fan" / name / "0.csv": lines("{},{}", levels.reshape(-1, 2) / 32)})
        scores[name] = np.square(np.minimum(levels, 0) / 32).mean(axis=1)
    normal = np.r_[scores["idle"], scores["idle fast"]]
    model, out = saved(graph, tmp_path / "m.tflite"), tmp_path / "out.tflite"
    with pytest.raises(EdgesmithError, match="--normal"):
        convert_model(model, out, tmp_path / "fan", task="anomaly")
    report = convert_model(
        model, out, tmp_path / "fan", tmp_path / "fan", task=TaskOptions("anomaly", normal="Idle*")
    )
    result = validate(out, tmp_path / "fan")
    assert result.metrics == pytest.approx(report.int8_metrics)
    assert result.metrics["auc"] == pytest.approx(
        metrics.roc_auc_score([0] * 600 + [1] * 300, np.r_[normal, scores["worn"]])
    )
    assert result.metrics["false_alarm_rate"] == pytest.approx(0.01, abs=0.002)
    assert result.metrics["detection_rate"] == pytest.approx(
        (scores["worn"] > np.quantile(normal, 0.99)).mean(), abs=0.01
    )


def test_the_sine_model_has_tflms_error(real_data):
    model, log = real_data / "models" / "hello_world_int8.tflite", real_data.parent / "cases" / "sine.csv"
    graph, (x, y) = load_graph(model), np.loadtxt(log, delimiter=",", skiprows=1).T
    (given,), (made,) = graph.inputs, graph.outputs
    levels = np.clip(np.round(x / given.scale) + given.zero_point, -128, 127).astype(np.int8)
    outputs = np.ravel(run_tflm(model.read_bytes(), [[level.reshape(1, 1)] for level in levels])).astype(
        float
    )
    expected = np.abs((outputs - made.zero_point) * made.scale - y).mean()
    assert validate(model, log).metrics["mae"] == pytest.approx(expected, rel=1e-6)
