import json
import re

import numpy as np
import pytest
import soundfile
from edgesmith.cli.main import app
from edgesmith.common.errors import EdgesmithError
from edgesmith.convert.conversion import convert_model
from edgesmith.host_tools.validate import validate
from edgesmith.models.signals.clips import read_clips
from edgesmith.models.signals.series import Logs
from edgesmith.models.signals.splitting import hold_back
from edgesmith.models.signals.train import train_keywords, train_series
from edgesmith.models.training.task import Recipe
from edgesmith.models.tuning.search import tune
from edgesmith.tasks.options import TaskOptions
from typer.testing import CliRunner


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def save_sound(path, samples, rate=16000):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, rate)


def save_whistles(folder, speakers):
    """Each speaker whistles up and down, twice, at a pitch of their own."""
    seconds = np.arange(6400) / 16000
    for speaker in speakers:
        rng = np.random.default_rng(speaker)
        for word, slope in (("up", 1500), ("down", -1500)):
            for take in range(2):
                tone = np.sin(2 * np.pi * (rng.uniform(1500, 2500) + slope * seconds) * seconds)
                save_sound(folder / word / f"{speaker:08x}_nohash_{take}.wav", 0.3 * tone * np.hanning(6400))


def save_logs(folder, seeds, periods=(("slow", 16), ("fast", 5))):
    """A time column, two channels on very different scales, and a load that follows the first."""
    for seed in seeds:
        rng, steps = np.random.default_rng(seed), np.arange(120)
        for name, period in periods:
            wave = np.sin(2 * np.pi * steps / period + rng.uniform(0, 7)) + rng.normal(0, 0.05, 120)
            columns = [10 * steps, 1000 + 40 * wave, rng.normal(0, 0.01, 120), 500 + 100 * wave]
            (folder / name).mkdir(parents=True, exist_ok=True)
            np.savetxt(
                folder / name / f"{seed}.csv",
                np.transpose(columns),
                "%.4f",
                ",",
                header="time,a,b,load",
                comments="",
            )
    return folder


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("logs")
    save_logs(folder / "train", range(6))
    save_logs(folder / "test", range(6, 9))
    return folder


def test_keywords_need_no_option_from_recordings_to_compiled_code(tmp_path):
    save_whistles(tmp_path / "words" / "train", range(12))
    save_whistles(tmp_path / "words" / "test", range(12, 17))
    (tmp_path / "words" / "test" / "up" / "damaged.wav").write_bytes(b"training never opens this")
    options = ["--seconds", 0.4, "--epochs", 2, "--validation", 0.25, "--json"]
    report = json.loads(
        run("train", "keywords", "--data", tmp_path / "words", "-o", tmp_path / "m.keras", *options)
    )
    assert (report["labels"], report["validation_samples"]) == (["down", "up"], 12)
    (tmp_path / "words" / "test" / "up" / "damaged.wav").unlink()
    convert_model(tmp_path / "m.keras", tmp_path / "m.tflite")
    result = validate(tmp_path / "m.tflite", tmp_path / "words")
    assert (result.task, result.samples, result.mismatches) == ("listen", 20, 0)
    assert result.accuracy >= 0.95


def test_series_classes_rest_on_files_and_not_on_windows(logs, tmp_path):
    options = ["--columns", "a,b", "--window", 32, "--epochs", 2]
    printed = run("train", *options, "series", "--data", logs, "-o", tmp_path / "m.keras")
    assert "100.00% of 12 windows (95% interval 34.2% to 100.0%)" in printed  # as of two samples
    convert_model(tmp_path / "m.keras", tmp_path / "m.tflite")
    printed = run("validate", tmp_path / "m.tflite", "--data", logs)
    assert re.search(r"Accuracy +100\.00% of 36 \(95% interval 61\.0% to 100\.0%\)", printed)  # as of six


def test_a_value_comes_out_in_its_own_unit(logs, tmp_path):
    trained = train_series(logs, tmp_path / "m.keras", Recipe(4), target="load", window=8)
    convert_model(trained.path, tmp_path / "m.tflite")
    assert trained.history.epochs[-1].error < 10  # it swings by 100
    assert validate(tmp_path / "m.tflite", logs).metrics["mae"] < 10


def test_anomalies_are_learnt_from_normal_data_alone(logs, tmp_path):
    train_series(logs, tmp_path / "m.keras", Recipe(4), normal="slow", columns="a", validation=0.3)
    convert_model(tmp_path / "m.keras", tmp_path / "m.tflite")
    metrics = validate(tmp_path / "m.tflite", logs).metrics
    assert metrics["auc"] > 0.99 and metrics["detection_rate"] > 0.95 and metrics["false_alarm_rate"] < 0.25


def test_a_window_takes_its_answer_from_its_last_row(logs):
    lesson = Logs(logs, TaskOptions(window=10, target="load"))
    readings = lesson.readings
    last = readings.windows(np.arange(len(readings.files)))[:, -1, 0]
    np.testing.assert_allclose(readings.answers[:, 0], 500 + 2.5 * (last - 1000), atol=0.01)
    assert len(last) == 12 * 111
    assert not set(readings.files[lesson.training]) & set(readings.files[lesson.validation])


def test_the_usual_window_leaves_room_for_a_class_that_only_starts_a_log(tmp_path):
    for number in range(4):
        rows = "".join(f"{row % 7},{'idle' if row < 40 else 'busy'}\n" for row in range(400))
        (tmp_path / f"{number}.csv").write_text("heat,state\n" + rows, encoding="utf-8")
    lesson = Logs(tmp_path, TaskOptions(target="state"))
    assert lesson.options.window <= 32
    assert set(lesson.readings.answers[lesson.training]) == {0, 1}


@pytest.mark.parametrize("seed", range(5))
def test_a_speaker_is_on_one_side_and_every_class_on_both(seed):
    rng = np.random.default_rng(seed)
    speakers, classes = rng.integers(0, 80, 600), rng.choice(4, 600, p=[0.5, 0.3, 0.17, 0.03])
    is_held = hold_back(speakers, classes, 0.2, seed)
    assert not set(speakers[is_held]) & set(speakers[~is_held])
    assert set(classes[is_held]) == set(classes[~is_held]) == {0, 1, 2, 3}
    assert is_held.mean() == pytest.approx(0.2, abs=0.05)
    assert not hold_back(classes, classes, 0.2, seed).any()  # one recording of each class


def test_long_recordings_and_speakers(tmp_path):
    late = np.zeros(48_000)
    late[40_000:44_000] = 0.5
    save_sound(tmp_path / "go" / "anna" / "go_1.wav", late)
    save_sound(tmp_path / "go" / "anna" / "go_2.flac", np.full((4410, 2), 0.5), 44_100)
    save_sound(tmp_path / "_background_noise_" / "street.wav", np.full(50_000, 0.01))
    clips = read_clips(tmp_path, 16_000, 16_000, None)
    assert [clips.labels[number] for number in clips.classes] == ["_background_noise_"] * 3 + ["go"] * 2
    assert np.count_nonzero(clips.sound[3]) == 4000
    assert sorted(np.bincount(clips.groups)) == [2, 3]
    assert sorted(np.bincount(read_clips(tmp_path, 16_000, 16_000, r"go_(\d)").groups)) == [1, 1, 3]


def test_what_cannot_be_learnt_is_refused_before_training(logs, tmp_path):
    save_whistles(tmp_path / "few", [1])
    one = save_logs(tmp_path / "one", range(3), [("slow", 16)])
    for train, data, options, cause in [
        (train_keywords, logs, {}, "no recordings"),
        (train_keywords, tmp_path / "few", {}, "only 2 clips"),
        (train_keywords, tmp_path / "few" / "up", {}, "only one class"),
        (train_keywords, tmp_path / "few", {"speaker": "anna"}, "matches no file"),
        (train_keywords, tmp_path / "few", {"speaker": "("}, "not a regular expression"),
        (train_series, tmp_path / "few", {}, "no CSV logs"),
        (train_series, one, {}, "--task anomaly"),
        (train_series, logs, {"window": 500}, "no 500 readings"),
        (train_series, logs, {"target": "speed"}, "speed"),
        (train_series, logs, {"target": "load", "task": "classify"}, "not one column of classes"),
        (train_series, logs, {"task": "anomaly"}, "--normal"),
    ]:
        with pytest.raises(EdgesmithError, match=cause):
            train(data, tmp_path / "m.keras", **options)


def test_a_tuned_series_network_goes_back_to_train(logs, tmp_path):
    tuning = tune("series", logs, tmp_path, lambda *_: 0.1, trials=1, epochs=1, target="load", window=8)
    (trial,) = tuning.trials
    assert trial.accuracy is None and 0 < trial.error < 100
    options = ["--data", logs, "-o", tmp_path / "m.keras", "--target", "load", "--window", 8, "--epochs", 1]
    assert (
        json.loads(run("train", tuning.architectures[0], *options, "--json"))["parameters"]
        == trial.parameters
    )
    with pytest.raises(EdgesmithError, match="--size does not apply"):
        tune("series", logs, tmp_path, None, size=(32, 32))
