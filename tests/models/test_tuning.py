import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from edgesmith.common.errors import EdgesmithError, needs_extra
from edgesmith.models.rcnx import presets
from edgesmith.models.rcnx.description import read_description
from edgesmith.models.tuning.search import tune
from edgesmith.models.tuning.study import is_outrun, open_study
from support.class_folders import TINY, write_class_folders


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.setitem(presets.PRESETS, "tiny", TINY)
    return write_class_folders(tmp_path / "data", count=8)


def test_two_workers_share_one_study(data, tmp_path):
    both_busy = threading.Barrier(2)

    def estimate(network, samples):
        both_busy.wait(120)
        return network.count_params() / 1000

    def work(name):
        storage = f"sqlite:///{tmp_path / 'shared.db'}"
        return tune("tiny", data, tmp_path / name, estimate, trials=1, epochs=1, storage=storage)

    with ThreadPoolExecutor(2) as pool:
        result = max(pool.map(work, ["first", "second"]), key=lambda result: len(result.trials))

    first, second = result.trials
    assert first.settings != second.settings and not first.pruned and not second.pruned
    assert first.ms == first.parameters / 1000
    assert "data:image/png" in result.report.read_text(encoding="utf-8")
    assert result.architectures
    for number, path in result.architectures.items():
        assert read_description(path.read_bytes(), path).rounds == result.trials[number].settings["rounds"]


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


def test_a_missing_package_or_ctrl_c_costs_no_trial(data, tmp_path):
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
    with pytest.raises(KeyboardInterrupt):
        search(interrupted_later, 2)
    assert "slower than 50 ms" in (tmp_path / "out" / "tuning.html").read_text(encoding="utf-8")
    assert [trial.ms for trial in search(lambda *_: 90.0, 2)] == [80, 90]
