"""What can be done with a table's predictor: carry it to another device, and size with it."""

import itertools
import json

import numpy as np
import pytest
from edgesmith.common.errors import EdgesmithError
from edgesmith.edge_render.perf.learner import learn
from edgesmith.edge_render.perf.opening import open_timings
from edgesmith.edge_render.perf.predict import predict_table
from edgesmith.edge_render.perf.sizing import size_workload

SETTINGS = list(itertools.product([64, 128, 256, 512], [1, 2, 3, 4, 6], range(1, 9), ["fast", "exact"]))


def microseconds(width, step, tile, mode, cliff=4.0, speed=1.0):
    awkward = (tile * step) % 3 == 1
    return (
        speed * width**2 / step * (cliff if awkward else 1) * (2 if mode == "exact" else 1) * (1 + tile / 8)
    )


def table(path, **device):
    rows = [",".join(map(str, (*setting, microseconds(*setting, **device)))) for setting in SETTINGS]
    path.write_text("\n".join(["width,step,tile,mode,time_us", *rows]))
    return path


@pytest.fixture(scope="module")
def known(tmp_path_factory):
    folder = tmp_path_factory.mktemp("known")
    learn(open_timings(table(folder / "t.csv")), folder / "p")
    return folder / "p"


def test_a_few_measurements_beat_four_times_as_many_from_nothing(known, tmp_path):
    new = table(tmp_path / "new.csv", cliff=2.5, speed=7)
    times = [microseconds(*setting, cliff=2.5, speed=7) for setting in SETTINGS]

    def error(name, **options):
        assert len(learn(open_timings(new), tmp_path / name, **options).rows) == options["budget"]
        return np.mean(np.abs(np.divide(predict_table(tmp_path / name, new).predictions, times) - 1))

    afresh = error("afresh", budget=80)
    assert error("carried", budget=20, from_=known) < afresh
    assert error("carried on", budget=20, from_=[str(tmp_path / "carried")]) < afresh


def test_a_predictor_of_other_settings_is_refused(known, tmp_path):
    (tmp_path / "t.csv").write_text("width,ms\n" + "".join(f"{n},{n}\n" for n in range(1, 9)))
    with pytest.raises(EdgesmithError, match="setting 'step'"):
        learn(open_timings(tmp_path / "t.csv"), tmp_path / "p", from_=known)


def test_the_best_settings_that_hold(known, edgesmith):
    options = ["--prefer", "Width=high", "--prefer", "step=low", "--fix", "mode=exact", "--json"]
    result = json.loads(edgesmith("perf", "size", known, "--fps", 10, *options).stdout)
    assert result["settings"]["mode"] == "exact" and not result["highest_quality"] and result["holds"] is None
    assert 30_000 < microseconds(**result["settings"]) < 100_000
    assert size_workload(known, 0.01, prefer={"mode": "exact,fast"}).settings["mode"] == "exact"


def test_a_setting_that_cannot_be_chosen(known):
    settings = size_workload(known, 10, prefer={"width": "high"}, vary=["tile"]).settings
    assert 25_000 < max(microseconds(**settings, tile=tile) for tile in range(1, 9)) < 100_000


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "--prefer NAME=high.*width, step"),
        ({"prefer": {"depth": "high"}}, "no setting 'depth'"),
        ({"prefer": {"width": "wide"}}, "width=high"),
        ({"prefer": {"mode": "high"}}, "mode=exact,fast"),
        ({"prefer": {"step": "low"}, "fix": {"width": 9000}}, "learnt from 64 to 512"),
        ({"prefer": {"step": "low"}, "fix": {"width": 512}}, "do not hold 100 frames"),
    ],
)
def test_refusals(known, options, message):
    with pytest.raises(EdgesmithError, match=message):
        size_workload(known, 100, **options)


def test_a_cache_whose_settings_stand_only_in_its_keys(tmp_path):
    entries = {f"{width},(1, {step}),{mode}": {"time": width / step} for width, step, _, mode in SETTINGS}
    (tmp_path / "c.json").write_text(
        json.dumps({"tune_params_keys": ["width", "tile", "mode"], "cache": entries})
    )
    kinds = {item.name: item.kind for item in open_timings(tmp_path / "c.json").space.parameters}
    assert kinds == {"width": "int", "tile": "enum", "mode": "enum"}
