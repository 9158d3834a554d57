"""From recordings to events, through the compiled C."""

import io
import json
import re
import shutil

import numpy as np
import pytest
import soundfile
from edgesmith.common.errors import EdgesmithError
from edgesmith.convert.describing import with_task
from edgesmith.convert.graph.ir import Quantization
from edgesmith.convert.loading import load_graph
from edgesmith.firmware_gen.eiq.header import write_headers
from edgesmith.firmware_gen.image.build_model import build_model
from edgesmith.host_tools.monitor.watch import monitor
from edgesmith.host_tools.run import run_model
from edgesmith.host_tools.runners import runner
from edgesmith.host_tools.validate import validate
from edgesmith.host_tools.virtual.server import virtual_port
from edgesmith.tasks.options import METADATA_KEY, TaskOptions
from edgesmith.tasks.runs import Batch
from edgesmith.tasks.sound.recipe import AudioRecipe, recipe_from
from edgesmith.tasks.task import Task
from support.graphs import GraphBuilder
from support.small_models import classifier, saved
from support.sounds import RATE, awkward_sounds, chirp, recording, whistle_model

WHISTLE = recipe_from({"bands": 8, "hop": 2, "smoothing": 2, "pause": 0.5, "labels": ["whistle"]}, "test")
ODD = {"window": 99, "stride": 45, "bands": 9, "high_hz": 7000}


@pytest.mark.parametrize(
    ("recipe", "shape", "dtype", "port"),
    [
        ("mlperf-kws", (1, 6, 10, 1), "int8", "virtual"),
        ("micro-speech", (1, 160), "int8", "virtual"),
        ("mlperf-wake-word", (1, 40, 3), "uint8", None),
        (ODD | {"integer": True, "pcan": False, "scale": 0.001}, (1, 4, 9), "float32", None),
        (ODD | {"filters": "none", "log": "none", "power": 2}, (1, 2, 65), "float32", None),
    ],
    ids=range(5),
)
def test_the_c_front_end_equals_the_numpy_one(tmp_path, recipe, shape, dtype, port):
    recipe = recipe_from({"preset": recipe} if isinstance(recipe, str) else recipe, "test")
    graph = classifier(shape, dtype)
    if recipe.coefficients:  # room for the cepstrum
        graph.inputs[0].quantization = graph.ops[0].output.quantization = Quantization.per_tensor(0.5, 80)
    sounds = awkward_sounds() | {"all": np.concatenate(list(awkward_sounds().values()))}
    for name, sound in sounds.items():
        soundfile.write(tmp_path / f"{name}.flac", sound, RATE)
    result = validate(saved(graph, tmp_path / "m.tflite"), tmp_path, port, task=TaskOptions(audio=recipe))
    assert (result.samples, result.mismatches) == (len(sounds), 0)


def test_a_feature_just_under_half_a_step_is_rounded_down():
    recipe = recipe_from({"bands": 8, "log": "none", "offset": 10.499 / 128}, "test")
    graph = with_task(classifier((1, 2, 8)), TaskOptions(audio=recipe))
    with runner(graph, Task.of(graph), None, "", 0) as (start, _):
        runs = start(Batch(signal=np.zeros(800, np.int16)))()
    assert (runs.inputs[0] == 10).all()


def test_each_whistle_is_one_event_at_any_rate(tmp_path):
    files = [recording(tmp_path / f"{rate}.wav", (0.5, 2.5), rate=rate) for rate in (RATE, 44100)]
    found = run_model(whistle_model(tmp_path / "m.tflite", WHISTLE), files, output=tmp_path / "drawn")
    for result in found.results:
        assert [event["label"] for event in result["events"]] == ["whistle"] * 2
        assert [event["seconds"] for event in result["events"]] == pytest.approx([0.6, 2.6], abs=0.08)
    assert len(found.files) == 2


def test_the_firmware_reports_events_and_a_sample_without_any(tmp_path):
    model = whistle_model(tmp_path / "m.tflite", WHISTLE)
    for whistles, count in (((0.1,), 1), ((), 0)):
        sample = recording(tmp_path / "s.wav", whistles, seconds=1)
        firmware = build_model(model, tmp_path / "fw.bin", sample=sample)
        with virtual_port(firmware.binary) as port:
            printed = io.StringIO()
            monitor(port, count=1, timeout=60, json_stream=printed)
        (line,) = json.loads(printed.getvalue())["inferences"]
        (expected,) = run_model(model, sample).results
        assert line["label"] == expected["label"] and len(expected["events"]) == count
        assert [event["seconds"] for event in line.get("events", [])] == [
            e["seconds"] for e in expected["events"]
        ]


def test_hits_and_false_alarms_from_folders_or_timed_labels(tmp_path):
    model = whistle_model(tmp_path / "m.tflite", WHISTLE)
    for name, whistles in {"Whistle/a": (1,), "Whistle/b": (), "dog/c": (1, 3), "dog/d": ()}.items():
        recording(tmp_path / "folders" / f"{name}.wav", whistles)
    result = validate(model, tmp_path / "folders")
    assert result.metrics == pytest.approx(
        {"accuracy": 0.5, "hit_rate": 0.5, "false_alarms_per_hour": 450}, 0.01
    )
    with pytest.raises(EdgesmithError, match="--max-false-alarms-per-hour"):
        result.require(max_false_alarms_per_hour=1)

    long = recording(tmp_path / "timed" / "long.wav", (0.5, 3.5))
    long.with_suffix(".txt").write_text("0,5\t0,8\tWhistle\r\n\r\n1.7 1.9\n3.4 3.6 cough\n", encoding="utf-8")
    for data in (long, long.parent):
        assert validate(model, data).metrics == pytest.approx(
            {"hit_rate": 0.5, "false_alarms_per_hour": 900}, 0.01
        )


def test_what_does_not_fit_is_refused(tmp_path):
    model, sound = saved(classifier((1, 49, 10, 1)), tmp_path / "m.tflite"), recording(tmp_path / "a.wav")
    soundfile.write(tmp_path / "short.wav", chirp(800), RATE)
    for file, audio, message in [
        (sound, None, "--audio"),
        (sound, "micro-speech", "40 features"),
        (tmp_path / "short.wav", "nxp-kws", "lasts 0.050 s"),
        (shutil.copy(model, tmp_path / "m.png"), "nxp-kws", "takes sound"),
    ]:
        with pytest.raises(EdgesmithError, match=message):
            run_model(model, file, task=TaskOptions(audio=audio))


@pytest.mark.parametrize(("shape", "audio"), [((1, 1960), "mlperf-kws"), ((1, 3, 40), "micro-speech")])
def test_a_preset_refuses_an_input_of_other_frames(tmp_path, shape, audio):
    with pytest.raises(EdgesmithError, match="for a model that takes 49 frames"):
        load_graph(saved(classifier(shape), tmp_path / "m.tflite"), task=TaskOptions(audio=audio))


def test_a_presets_labels_are_not_put_on_classes_in_another_order(tmp_path):
    """This model's first class is silence, as in Arm's models. In NXP's it is "down"."""
    build = GraphBuilder(0, "float32")
    logits = build.dense(build.input((1, 490)), 12)
    _, weights, bias = build.ops[-1].inputs
    weights.data, bias.data = 0 * weights.data, 9 * np.eye(12, dtype=np.float32)[0]
    model = saved(build.graph(build.softmax(logits)), tmp_path / "m.tflite")
    for task in ("listen", "classify"):
        with pytest.raises(EdgesmithError, match="hears 'down' in silence"):
            load_graph(model, task=TaskOptions(task, audio="nxp-kws"))
    write_headers(model, tmp_path, task=TaskOptions(audio="arm-kws"))
    assert re.search(r'"silence",\s+"unknown",\s+"yes"', (tmp_path / "labels.h").read_text(encoding="utf-8"))
    assert load_graph(model, task=TaskOptions(audio="nxp-kws"), labels=list("abcdefghijkl"))


def test_a_model_cannot_name_a_file_as_its_recipe(tmp_path):
    assert load_graph(whistle_model(tmp_path / "m.tflite", WHISTLE)).metadata[METADATA_KEY]
    assert TaskOptions.from_metadata(TaskOptions(audio=AudioRecipe()).to_metadata()).recipe == AudioRecipe()
    with pytest.raises(EdgesmithError, match="damaged"):
        TaskOptions.from_metadata({METADATA_KEY: json.dumps({"version": 1, "audio": "nxp-kws"}).encode()})


def test_a_real_wake_word_and_real_keywords(real_data):
    words = real_data / "tasks" / "wake_words"
    alexa = validate(
        words / "alexa.tflite", words / "clips.tar.gz", task=TaskOptions(audio=words / "alexa.json")
    )
    assert alexa.metrics["hit_rate"] >= 29 / 30 and alexa.metrics["false_alarms_per_hour"] == 0
    clips, model = real_data / "tasks" / "speech_commands" / "test.tar.gz", "micro_speech_quantized.tflite"
    keywords = validate(real_data / "models" / model, clips, task=TaskOptions(audio="micro-speech"))
    assert keywords.accuracy == pytest.approx(489 / 600) and not keywords.mismatches + alexa.mismatches
