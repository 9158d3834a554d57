import itertools
import json
from pathlib import Path

import numpy as np
import pytest
from edgesmith.common.errors import EdgesmithError
from edgesmith.edge_render.perf import predictor as predictor_module
from edgesmith.edge_render.perf.choices import Loss, Model, Strategy
from edgesmith.edge_render.perf.gaussian_process import TREND, GaussianProcess
from edgesmith.edge_render.perf.learner import learn
from edgesmith.edge_render.perf.opening import open_timings
from edgesmith.edge_render.perf.predict import predict_table
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

COLUMNS = ["block", "tile", "size", "mode", "time"]
SETTINGS = list(
    itertools.product(range(16, 257, 16), (1, 2, 3, 4), (100, 200, 300, 500, 900), ("fast", "safe"))
)
TIMES = np.array(
    [
        size**1.5 / 900 * (1 + 2 / tile) * (1 if block % 64 == 0 else 1.6) * (2 if mode == "safe" else 1)
        for block, tile, size, mode in SETTINGS
    ]
) * np.exp(np.random.default_rng(0).normal(0, 0.03, len(SETTINGS)))
VERSION_1 = Path(__file__).with_name("version_1.perf")


def write_table(path, times=TIMES, separator=",", settings=SETTINGS):
    rows = [COLUMNS, *([*setting, time] for setting, time in zip(settings, times, strict=False))]
    path.write_text("\n".join(separator.join(map(str, row)) for row in rows))
    return path


@pytest.fixture(scope="module")
def learnt(tmp_path_factory):
    folder = tmp_path_factory.mktemp("learnt")
    table = write_table(folder / "t.csv")
    return table, folder / "p", learn(open_timings(table), folder / "p", budget=80, plot=folder / "curve.png")


def test_beats_extra_trees_on_twice_the_rows_with_honest_intervals(learnt):
    table, path, result = learnt
    assert result.measurements == len(set(result.rows)) == 80
    predicted = predict_table(path, table)
    inputs = np.array([[*setting[:3], setting[3] == "safe"] for setting in SETTINGS])
    train = np.random.default_rng(0).permutation(len(TIMES))[:160]
    peer = np.exp(
        ExtraTreesRegressor(random_state=0).fit(inputs[train], np.log(TIMES[train])).predict(inputs)
    )
    assert np.abs(predicted.predictions / TIMES - 1).mean() < min(0.05, np.abs(peer / TIMES - 1).mean())
    low, high = np.transpose(predicted.intervals)
    assert 0.8 < ((low < TIMES) & (high > TIMES)).mean() < 0.98
    assert [point["measurements"] for point in result.curve] == list(range(16, 81, 8))
    assert result.files[-1].read_bytes().startswith(b"\x89PNG")


def test_times_beyond_the_budget_are_never_used(learnt, tmp_path):
    table, path, result = learnt
    spoilt = [
        time if row in result.rows else (1e9, "failed", "", "0,5")[row % 4] for row, time in enumerate(TIMES)
    ]
    again = learn(open_timings(write_table(tmp_path / "t.txt", spoilt, " ")), tmp_path / "p", budget=80)
    assert again.rows == result.rows
    assert predict_table(tmp_path / "p", table).predictions == predict_table(path, table).predictions


@pytest.mark.parametrize(
    ("model", "loss", "strategy", "limit"),
    [
        ("blend", "absolute", "passive", 0.3),
        ("blend", "dual", "search", 0.2),
        ("mlp", "relative", "pool", 0.15),
        ("mlp", "absolute", "passive", 0.3),
        ("mlp", "dual", "passive", 0.2),
    ],
)
def test_other_ways_to_learn(learnt, tmp_path, model, loss, strategy, limit):
    choices = {"model": Model(model), "loss": Loss(loss), "strategy": Strategy(strategy)}
    result = learn(open_timings(learnt[0]), tmp_path / "p", budget=60, **choices)
    assert len(set(result.rows)) == 60
    assert np.median(np.abs(predict_table(tmp_path / "p", learnt[0]).predictions / TIMES - 1)) < limit


@pytest.mark.parametrize(("count", "relevance", "noise"), [(40, -1, -4), (257, 1, -12), (700, -2.5, -12)])
def test_the_gaussian_process_matches_scikit_learn(count, relevance, noise):
    points, asked = np.split(np.random.default_rng(0).normal(size=(count + 200, 5)), [count])
    targets = np.sin(points).sum(axis=1)
    process = GaussianProcess(points, targets, np.array([*[relevance] * 5, 1.0, noise]))
    kernel = np.e * kernels.Matern(3**0.5 / np.exp(relevance)) + TREND / 5 * kernels.DotProduct(5**0.5)
    peer = GaussianProcessRegressor(kernel + kernels.WhiteKernel(process.noise), alpha=0, optimizer=None)
    mean, spread = peer.fit(points, targets).predict(asked, return_std=True)
    np.testing.assert_allclose(process.predict(asked)[0], mean, atol=1e-6)
    np.testing.assert_allclose(process.predict(asked)[1], spread**2, rtol=0.002)
    mean, spread = peer.fit(points[1:], targets[1:]).predict(points[:1], return_std=True)
    np.testing.assert_allclose(np.array(process.left_out())[:, :1], [mean, spread**2], rtol=1e-4)


def test_inputs_outside_what_was_learnt_are_flagged(learnt, tmp_path, edgesmith):
    (tmp_path / "ask.csv").write_text(
        "Mode;Size;Tile;Block\nFAST;200;2;64\n=turbo;200;2;64\nfast;5000;2;64\n"
    )
    done = edgesmith("perf", "predict", learnt[1], tmp_path / "ask.csv", "-o", tmp_path / "out.csv", "--json")
    result = json.loads(done.stdout)
    assert result["predictions"][0] == pytest.approx(200**1.5 / 900 * 2, rel=0.1)
    assert result["notes"] == ["", "mode '=turbo' was never measured", "size 5000 is outside 100 to 900"]
    relative = np.divide(result["uncertainties"], result["predictions"])
    assert relative[0] < relative[1:].min()
    assert ",'=turbo," in (tmp_path / "out.csv").read_text()
    (tmp_path / "ask.csv").write_text("mode,size,tile,block\nfast,200,2,64\nfast,,2,64\n")
    with pytest.raises(EdgesmithError, match="line 3: 'size' is missing"):
        predict_table(learnt[1], tmp_path / "ask.csv")


def test_missing_cells_are_left_out(tmp_path, capsys):
    settings = [(16, "", 100, "fast"), *SETTINGS[1:30]]
    result = learn(open_timings(write_table(tmp_path / "t.csv", settings=settings)), tmp_path / "p")
    assert sorted(result.rows) == list(range(1, 30))
    assert "line 2, column 'tile'" in capsys.readouterr().err


def test_notes_and_counters_are_not_parameters(tmp_path):
    rows = [f"{row},{row % 5},{('None', 2)[row % 2]},{row + 1},{'' if row else 'check'}" for row in range(10)]
    (tmp_path / "t.csv").write_text("\n".join([",size,unroll,Time (ms),notes", *rows]))
    result = learn(open_timings(tmp_path / "t.csv"), tmp_path / "p")
    assert (result.parameters, result.measurements) == (["size", "unroll"], 10)


def test_other_results_are_not_parameters(tmp_path):
    rows = [
        f"{(2, 4, 8, 'auto')[row % 4]},{row / 7},{100 + row},{row + 1},{90 / (row + 1)},{row / 3},ok"
        for row in range(20)
    ]
    header = "unroll,time_step,power,time,GFLOP/s,compile_time,status"
    (tmp_path / "t.csv").write_text("\n".join([header, *rows]))
    kinds = {item.name: item.kind for item in open_timings(tmp_path / "t.csv").space.parameters}
    assert kinds == {"unroll": "enum", "time_step": "float", "power": "int"}


@pytest.mark.parametrize("cells", [("1,234", "0,5"), ("1.234", "0.5")])
def test_either_decimal_mark(tmp_path, cells):
    (tmp_path / "t.csv").write_text("size;time\n1;{}\n2;{}\n".format(*cells))
    assert [time for _, time in open_timings(tmp_path / "t.csv").measure([{"": 0}, {"": 1}])] == [1.234, 0.5]


def test_times_with_units(tmp_path):
    def times(header, *cells):
        (tmp_path / "t.csv").write_text(
            "\n".join([f"size;{header}", *(f"{n};{c}" for n, c in enumerate(cells))])
        )
        return [time for _, time in open_timings(tmp_path / "t.csv").measure([{"": 0}, {"": 1}, {"": 2}])]

    assert times("time", "850 µs", "1,250ms", "0,5 s") == pytest.approx([0.85, 1.25, 500])
    assert times("Time (s)", "850 MS", "2", "3 s") == pytest.approx([0.85, 2, 3])
    with pytest.raises(EdgesmithError, match="line 2 has a unit, and that on line 4 has none"):
        times("time", "2 s", "timeout after 60 s", "3")


def test_keywords_of_a_description_in_any_case(tmp_path, capsys):
    rule = {"Strategy": "Log ", "Range": [1, 64], "stride": 2}
    (tmp_path / "s.json").write_text(
        json.dumps({"Input": {"Tile": "INT"}, "Sampling": {"Tile": rule}, "Scale": {"Tile": 2}})
    )
    (tile,) = open_timings(tmp_path / "s.json", command="run {Tile}").space.parameters
    assert (tile.name, tile.kind, tile.sampling, tile.high, tile.scale) == ("Tile", "int", "log", 64, 2)
    assert "Ignored in the sampling of Tile: stride." in capsys.readouterr().err


def test_a_cache_tuned_for_another_objective(tmp_path):
    entries = [
        {"tile": 1, "time": 2.5, "GFLOP/s": 40},
        {"tile": 2, "time": 1e20},
        {"tile": 4, "GFLOP/s": "InvalidConfig"},
        {"tile": "auto", "time": 1.25, "GFLOP/s": 80},
    ]
    cache = {"tune_params_keys": ["tile"], "objective": "GFLOP/s", "cache": dict(enumerate(entries))}
    (tmp_path / "c.json").write_text(json.dumps(cache))
    times = [time for _, time in open_timings(tmp_path / "c.json").measure([{"": row} for row in range(4)])]
    np.testing.assert_array_equal(times, [2.5, np.nan, np.nan, 1.25])


def test_an_unfinished_cache_with_failed_runs(tmp_path):
    entries = [
        dict(zip(COLUMNS, (*setting, time), strict=True))
        for setting, time in zip(SETTINGS, TIMES, strict=True)
    ]
    failing = np.array([entry["block"] > 200 for entry in entries])
    for row in np.flatnonzero(failing):
        entries[row]["time"] = "RuntimeFailedConfig"
    cache = {"device_name": "Test GPU", "tune_params_keys": COLUMNS[:4], "cache": dict(enumerate(entries))}
    (tmp_path / "c.json").write_text(json.dumps(cache)[:-2] + ",\n")
    result = learn(open_timings(tmp_path / "c.json"), tmp_path / "p", budget=300, strategy=Strategy.passive)
    assert result.failed == failing[result.rows].sum() > 0
    assert result.device["renderer"] == "Test GPU"
    (tmp_path / "c.json").write_text(json.dumps(cache | {"device_name": "Other GPU"}))
    predicted = predict_table(tmp_path / "p", tmp_path / "c.json")
    assert predicted.different_device
    assert (predicted.may_fail == failing).mean() > 0.8


def test_a_described_folder_of_repeated_runs_on_a_sphere(tmp_path):
    (tmp_path / "runs").mkdir()
    angles = np.arange(6) * np.pi / 3
    for device, speed in (("A", 1), ("B", 4)):
        lines = ["device imgRes.x imgRes.y viewRot.x viewRot.y unused execTime"]
        for side, turn, polar, run in itertools.product((256, 1024), angles, angles, range(3)):
            time = side**2 / 1e4 / speed * (2 + np.sin(polar) * np.cos(turn)) * (9 if run == 0 else 1)
            lines.append(f"{device} {side} {side} {turn} {polar} {run} {time}")
        (tmp_path / "runs" / f"{device}.txt").write_text("\n".join(lines))
    description = {
        "file": {"type": "csv", "separator": " ", "source_path": "runs/", "file_filter": ".*[.]txt"},
        "input": {"device": "enum"}
        | dict.fromkeys(["imgRes.x", "imgRes.y", "viewRot.x", "viewRot.y"], "float"),
        "output": {"execTime": "float"},
        "scale": {"imgRes.x": "1/1024"},
        "generate": [
            ["multiply", ["imgRes.x", "imgRes.y"], ["imgRes"]],
            ["enum2vec", ["device"], ["<device>"]],
            ["sphere2cart", ["viewRot.x", "viewRot.y"], ["x", "y", "z"]],
        ],
        "sampling": {
            "imgRes.x": {"strategy": "enumerate", "values": "existing"},
            "imgRes.y": {"strategy": "copy"},
            "viewRot.y": {"strategy": "enumerate_latitude", "values": "existing"},
        },
    }
    (tmp_path / "space.json").write_text(json.dumps(description))
    assert learn(open_timings(tmp_path / "space.json"), tmp_path / "p").measurements == 432
    (tmp_path / "ask.txt").write_text("device imgRes.x imgRes.y viewRot.x viewRot.y\nB 1024 1024 0.5 1.3\n")
    expected = 1024**2 / 4e4 * (2 + np.sin(1.3) * np.cos(0.5))
    assert predict_table(tmp_path / "p", tmp_path / "ask.txt").predictions == [
        pytest.approx(expected, rel=0.05)
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2\n2,3\n3,4\n4,5\n5,6\n", "--target: a, b"),
        ("a,time\n" + "".join(f"{row},failed\n" for row in range(20)), "0 of 20 measurements"),
        ("a,time\n" + "1,2\n" * 9, "more than one value"),
        ("a,time\n1,2\n2,3\n3,4\nfour,5\n5,6\n", "line 5"),
    ],
)
def test_tables_that_cannot_be_learnt(tmp_path, text, message):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(EdgesmithError, match=message):
        learn(open_timings(tmp_path / "t.csv"), tmp_path / "p")
    assert not (tmp_path / "p").exists()


def test_equal_times(tmp_path):
    table = write_table(tmp_path / "t.csv", [1.0] * 40)
    learn(open_timings(table), tmp_path / "p", budget=12)
    assert predict_table(tmp_path / "p", table).predictions == pytest.approx([1] * 40)


def test_the_table_is_not_overwritten(learnt):
    with pytest.raises(EdgesmithError, match="is an input"):
        learn(open_timings(learnt[0]), learnt[0])


def test_stored_predictors(tmp_path, monkeypatch):
    (tmp_path / "ask.csv").write_text("size\n4\n")
    assert predict_table(VERSION_1, tmp_path / "ask.csv").predictions == [pytest.approx(8, rel=0.02)]
    (tmp_path / "cut").write_bytes(VERSION_1.read_bytes()[:900])
    with pytest.raises(EdgesmithError, match="damaged"):
        predict_table(tmp_path / "cut", tmp_path / "ask.csv")
    monkeypatch.setattr(predictor_module, "VERSION", 0)
    with pytest.raises(EdgesmithError, match="Upgrade"):
        predict_table(VERSION_1, tmp_path / "ask.csv")


def test_a_real_cache(real_data, edgesmith, tmp_path):
    cache = real_data / "gpu_timings" / "convolution_A4000.json.gz"
    result = json.loads(
        edgesmith("perf", "learn", cache, "-o", tmp_path / "p", "--budget", 200, "--json").stdout
    )
    assert result["measurements"] == len(result["rows"]) == 200
    times = np.array([time for _, time in open_timings(cache).measure([{"": row} for row in range(4362)])])
    assert np.nanmean(np.abs(predict_table(tmp_path / "p", cache).predictions / times - 1)) < 0.12
