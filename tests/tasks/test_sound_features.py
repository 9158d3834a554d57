"""The NumPy front ends against the libraries that models are trained with; recordings; recipes."""

import io
import json

import numpy as np
import pytest
import soundfile
from edgesmith.common.errors import EdgesmithError
from edgesmith.convert.graph.ir import Tensor
from edgesmith.tasks.sound.front_end import FrontEnd, clip_features
from edgesmith.tasks.sound.recipe import AudioRecipe, read_recipe, recipe_from
from edgesmith.tasks.sound.recordings import read_recording
from pymicro_features import MicroFrontend
from support.sounds import awkward_sounds, chirp


@pytest.mark.parametrize("name", awkward_sounds())
def test_integer_features_equal_those_of_tflm_s_library(name):
    sound, library = awkward_sounds()[name], MicroFrontend()
    outputs = (library.process_samples(piece.tobytes()) for piece in sound.reshape(-1, 160))
    expected = [output.features for output in outputs if output.features]
    assert np.array_equal(clip_features(read_recipe("micro-wake-word"), sound), expected)


def tensorflow_mel(sound, window, stride, low, high, power=1, **options):
    import tensorflow as tf

    spectrum = tf.abs(tf.signal.stft(sound.astype(np.float32), window, stride, **options)) ** power
    return spectrum.numpy() @ tf.signal.linear_to_mel_weight_matrix(40, spectrum.shape[1], 16000, low, high)


def test_arm_s_features_equal_those_of_tensorflow_s_mfcc_operator():
    import tensorflow as tf

    sound = chirp(16000)
    samples = sound[:, None].astype(np.float32) / 32768
    powers = tf.raw_ops.AudioSpectrogram(input=samples, window_size=640, stride=320, magnitude_squared=True)
    (expected,) = tf.raw_ops.Mfcc(spectrogram=powers, sample_rate=16000, dct_coefficient_count=10).numpy()
    assert np.abs(clip_features(read_recipe("arm-kws"), sound) - expected).max() < 0.01


@pytest.mark.parametrize(("preset", "window"), [("mlperf-kws", 480), ("nxp-kws", 640)])
def test_mfcc_equal_tensorflow_s(preset, window):
    import tensorflow as tf

    sound = chirp(16000)
    mel = tensorflow_mel(sound / (sound.max() if preset == "mlperf-kws" else 32768), window, 320, 20, 4000)
    expected = tf.signal.mfccs_from_log_mel_spectrograms(np.log(mel + 1e-6))[:, :10]
    assert np.abs(clip_features(read_recipe(preset), sound) - expected).max() < 0.01


def test_emphasised_log_mel_equals_tensorflow_s():
    import tensorflow as tf

    sound = np.pad(chirp(16000) / 32768, (1, 0))

    def hamming(length, dtype):
        return tf.signal.hamming_window(length, False, dtype)

    mel = tensorflow_mel(sound[1:] - 31 / 32 * sound[:-1], 1024, 512, 0, 8000, 2, window_fn=hamming) / 1024
    expected = np.clip((10 * np.log10(mel) + 52) / 64, 0, 1)
    assert np.abs(clip_features(read_recipe("mlperf-wake-word"), chirp(16000)) - expected).max() < 1e-3


def test_mel_spectrogram_and_mfcc_equal_librosa_s():
    """The values are librosa 0.11's, which is too heavy to install for this."""
    mel = clip_features(read_recipe("mlperf-anomaly"), np.pad(chirp(8000), 512))
    expected = [0.549, -23.597, 1.677, -29.944, -17.772]
    assert mel[[0, 3, 7, 11, 15], [0, 9, 40, 77, 127]] == pytest.approx(expected, abs=0.002)
    settings = {"window": 400, "stride": 160, "bands": 32, "low_hz": 0, "high_hz": 8000, "power": 2}
    settings |= {"filters": "torchaudio", "log": "db", "coefficients": 13, "dct": "orthonormal"}
    mfcc = clip_features(recipe_from(settings, "test"), np.pad(chirp(8000), 200))
    assert mfcc[[0, 10, 30, 50], [0, 1, 5, 12]] == pytest.approx([14.401, -1.239, 9.41, 14.059], abs=0.002)


def saved_sound(values, rate, format="WAV", subtype=None):
    file = io.BytesIO()
    soundfile.write(file, values, rate, subtype, format=format)
    return file.getvalue()


@pytest.mark.parametrize(
    ("rate", "channels", "format", "subtype"),
    [
        (16000, 1, "FLAC", None),
        (44100, 2, "WAV", "PCM_24"),
        (8000, 1, "WAV", "FLOAT"),
        (48000, 6, "WAV", None),
    ],
)
def test_any_rate_and_channel_count_gives_the_same_sound(rate, channels, format, subtype):
    def tone(rate):
        return 0.5 * np.sin(2 * np.pi * 440 * np.arange(rate) / rate)

    content = saved_sound(np.tile(tone(rate)[:, None], channels), rate, format, subtype)
    sound = read_recording(content, "tone", 16000)
    assert len(sound) == 16000 and np.abs(sound - 32768 * tone(16000))[200:-200].max() < 10


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"RIFF and no more", "not a recording"),
        (saved_sound(chirp(32000), 16000, "FLAC")[:9000], "damaged"),
        (saved_sound(np.zeros(0), 16000), "no sound"),
        (saved_sound(chirp(800).astype(float), 16000, subtype="FLOAT"), "far outside"),
        (saved_sound(np.full(800, np.nan), 16000, subtype="FLOAT"), "far outside"),
    ],
    ids=range(5),
)
def test_a_bad_recording_is_refused(content, message):
    with pytest.raises(EdgesmithError, match=message):
        read_recording(content, "bad", 16000)


@pytest.mark.parametrize("form", ["WAV", "AIFF", "FLAC"])
def test_a_recording_that_was_cut_short_is_refused(form):
    file = io.BytesIO()
    soundfile.write(file, chirp(16000), 16000, format=form)
    with pytest.raises(EdgesmithError, match=r"cut short|damaged"):
        read_recording(file.getvalue()[:9000], "half", 16000)


@pytest.mark.parametrize("size", [0xFFFFFFFF, 0x7FFFF000, 1600 + 44])
def test_a_recording_from_a_pipe_does_not_know_its_size(size):
    content = saved_sound(chirp(800), 16000)
    at = content.index(b"data") + 4
    content = content[:at] + size.to_bytes(4, "little") + content[at + 4 :]
    assert np.array_equal(read_recording(content, "piped", 16000), chirp(800))


@pytest.mark.parametrize(("seconds", "runs"), [(2, 59), (10, 196), (11, 196), (60, 1872)])
def test_only_a_benchmark_s_clip_is_scored_by_its_middle(seconds, runs):
    front_end = FrontEnd(read_recipe("mlperf-anomaly"), Tensor("x", (1, 640), np.dtype(np.float32)))
    assert len(front_end.windows(front_end.framed(np.ones(16000 * seconds, np.int16), "hum"))) == runs


def test_a_recipe_may_be_typed_loosely_and_start_from_a_preset(tmp_path):
    path = tmp_path / "mine.TOML"
    path.write_text('Preset = "NXP_KWS"\r\n\r\nHigh-Hz = 7600\r\nTaper = "Hamming"\r\n', encoding="utf-8-sig")
    recipe = read_recipe(path)
    assert (recipe.window, recipe.fft, recipe.high_hz, recipe.taper) == (640, 1024, 7600, "hamming")
    assert recipe_from(json.loads(json.dumps(recipe.settings())), "stored") == recipe


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"windw": 400}, "Did you mean window"),
        ({"window": 0.03}, "whole number"),
        ({"window": 30, "stride": 20}, "window is in samples"),
        ({"rate": 8000, "high_hz": 7500}, "half of rate"),
        ({"log": "dB2"}, "one of ln"),
        ({"clip": 1}, "two numbers"),
        ({"integer": True, "coefficients": 10}, "integer front end has no"),
    ],
)
def test_a_wrong_setting_is_named(settings, message):
    with pytest.raises(EdgesmithError, match=message):
        recipe_from(settings, "mine.toml")


def test_both_versions_of_esphome_s_manifest(tmp_path):
    first = {"version": 1, "micro": {"probability_cutoff": 0.5, "sliding_window_average_size": 10}}
    second = {"micro": {"probability_cutoff": 0.97, "sliding_window_size": 5, "feature_step_size": 10}}
    for manifest, expected in ((first, (320, 10, 0.5)), (second, (160, 5, 0.97))):
        (tmp_path / "m.json").write_text(json.dumps(manifest | {"wake_word": "Hey"}), encoding="utf-8")
        recipe = read_recipe(tmp_path / "m.json")
        assert (recipe.stride, recipe.smoothing, recipe.threshold) == expected
        assert recipe.integer and recipe.labels == ("Hey",) and recipe != AudioRecipe()
