import json
import subprocess
import sys

import pytest
from edgesmith.common.errors import EdgesmithError, needs_extra
from edgesmith.firmware_gen.toolchain import Workspace
from edgesmith.models.rcnx import presets
from edgesmith.models.rcnx.description import (
    describe,
    read_description,
)
from edgesmith.models.rcnx.train import train_classifier
from edgesmith.models.training import loop
from edgesmith.models.training.task import Recipe
from edgesmith.models.training.trial_files import describe_trial, with_described_recipe
from edgesmith.models.tuning.search import tune
from edgesmith.models.tuning.study import is_outrun, open_study
from support.class_folders import TINY, write_class_folders


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.setitem(presets.PRESETS, "tiny", TINY)
    return write_class_folders(tmp_path / "data", count=8)


OTHER_WORKER = f"""
import sys; sys.path[:0] = {sys.path!r}
from pathlib import Path
import keras
from edgesmith.models.rcnx.presets import PRESETS
from edgesmith.models.tuning.search import tune
from support.class_folders import TINY

def estimate(network, samples):
    input("busy\\n")
    return network.count_params() / 1000

PRESETS["tiny"] = TINY
print("ready", flush=True)
tune("tiny", Path(sys.argv[1]), Path("other"), estimate, trials=2, epochs=1, storage=sys.argv[2])
"""


def test_two_processes_share_one_study(data, tmp_path):
    storage = f"sqlite:///{tmp_path / 'shared.db'}"
    command = [sys.executable, "-c", OTHER_WORKER, data, storage]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen(command, cwd=tmp_path, **pipes) as other:

        def estimate(network, samples):
            """Both are within a trial before either goes on."""
            assert other.stdout.readline() == "busy\n"
            return network.count_params() / 1000

        assert other.stdout.readline() == "ready\n"  # so that they race to create the study
        tune("tiny", data, tmp_path / "out", estimate, trials=1, epochs=1, storage=storage)
        other.communicate("\n", timeout=600)
    assert other.returncode == 0
    result = tune("tiny", data, tmp_path / "out", None, trials=2, epochs=1, storage=storage)

    first, second = result.trials
    assert first.settings != second.settings and not first.pruned and not second.pruned
    assert first.ms == first.parameters / 1000
    assert "data:image/png" in result.report.read_text(encoding="utf-8")
    assert result.architectures
    for number, path in result.architectures.items():
        settings, text = result.trials[number].settings, path.read_bytes()
        assert read_description(text, path).rounds == settings["rounds"]
        recipe = with_described_recipe(Recipe(1), text, path)
        assert (recipe.optimizer, recipe.peak_rate(1)) == (settings["optimizer"], settings["learning_rate"])


TRIAL = describe_trial(describe(TINY).decode(), "adam", 0.08, 900).encode()


@pytest.mark.parametrize(
    ("text", "stated", "steps", "expected"),
    [
        (TRIAL, {}, 900, ("adam", 0.08)),
        (TRIAL, {"optimizer": "adam"}, 3600, ("adam", 0.04)),
        (TRIAL, {"learning_rate": 0.3}, 3600, ("adam", 0.3)),
        (TRIAL, {"optimizer": "muon"}, 3600, ("muon", 0.05)),
        (describe(TINY), {}, 3600, (None, 0.05)),
    ],
)
def test_a_trial_fills_in_what_the_user_leaves_open(text, stated, steps, expected):
    assert read_description(text, "trial.json") == TINY
    recipe = with_described_recipe(Recipe(**stated), text, "trial.json")
    assert (recipe.optimizer, recipe.peak_rate(steps)) == expected


def test_train_takes_the_recipe_from_the_file(data, tmp_path, monkeypatch):
    def fit(model, task, recipe, checkpoint):
        raise StopIteration(recipe.optimizer, recipe.learning_rate)

    monkeypatch.setattr(loop, "fit", fit)
    file = tmp_path / "trial.json"
    file.write_bytes(TRIAL)
    with pytest.raises(StopIteration, match=r"'adam', 0\.08"):
        train_classifier(file, data, tmp_path / "model.keras")
    fields = json.loads(TRIAL)
    assert fields["version"] == 2 and fields["recipe"] == {
        "optimizer": "adam",
        "learning_rate": 0.08,
        "steps": 900,
    }
    file.write_bytes(TRIAL.replace(b'"steps": 900', b'"steps": -1'))
    with pytest.raises(EdgesmithError, match="steps cannot be -1"):
        train_classifier(file, data, tmp_path / "model.keras")


def test_slow_networks_are_never_trained_and_a_study_goes_on(data, tmp_path):
    def search(trials, **options):
        return tune(
            "tiny", data, tmp_path / "out", lambda *_: 80.0, trials=trials, max_ms=50, **options
        ).trials

    first = search(1)
    assert [(trial.accuracy, trial.pruned) for trial in first] == [(None, "It is slower than 50 ms.")]
    assert search(2)[:-1] == first
    with pytest.raises(EdgesmithError, match="other settings"):
        search(3, epochs=9)


def test_a_trial_is_judged_only_against_those_no_slower():
    others = [{"ms": 10, "curve": [0.5, 0.7]}, {"ms": 12, "curve": [0.6, 0.8]}, {"ms": 1}]
    assert is_outrun([0.4], 20, others)
    assert not is_outrun([0.4], 11, others)
    assert not is_outrun([0.4, 0.78], 20, others)


def test_a_bad_storage_is_named():
    with pytest.raises(EdgesmithError, match="Cannot open"):
        open_study("study.db", "name", "subject")


def test_a_missing_package_a_failed_build_or_ctrl_c_costs_no_trial(data, tmp_path):
    def search(estimate, trials):
        return tune("tiny", data, tmp_path / "out", estimate, trials=trials, max_ms=50).trials

    def not_installed(*_):
        with needs_extra("convert"):
            raise ModuleNotFoundError(name="tensorflow")

    times = [80.0]

    def interrupted_later(*_):
        if not times:
            raise KeyboardInterrupt
        return times.pop()

    with pytest.raises(EdgesmithError, match="'convert' extra"):
        search(not_installed, 2)
    with pytest.raises(EdgesmithError, match="did not build"):
        search(lambda *_: Workspace(tmp_path).run(["-c", "absent.c"]), 2)
    with pytest.raises(KeyboardInterrupt):
        search(interrupted_later, 2)
    assert "slower than 50 ms" in (tmp_path / "out" / "tuning.html").read_text(encoding="utf-8")
    assert [trial.ms for trial in search(lambda *_: 90.0, 2)] == [80, 90]
