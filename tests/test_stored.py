"""What users stored with release 0.2.0 opens, whole. The predictors' files are in tests/render.

0.2.0 wrote the files in stored/0.2.0.tar.xz, from generated data; never write them again with a later
release. Before each checkpoint and model was saved, its weights were set to a repeating pattern, which
differs from one variable to the next and packs small. A checkpoint holds the state after one epoch, the
.keras beside it is the model that 0.2.0 made of that state, and expected.npz holds that model's answers.
"""

import json
import shutil
import tarfile
from dataclasses import asdict, replace
from datetime import date
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from edgesmith.common.errors import EdgesmithError
from edgesmith.common.preprocessing import Preprocessing
from edgesmith.convert.loading import load_graph
from edgesmith.firmware_gen.targets.board import Span, load_board
from edgesmith.host_tools.flash import rescue
from edgesmith.host_tools.flash.device import sector_checksums
from edgesmith.host_tools.monitor.watch import monitor
from edgesmith.host_tools.profile.record import read_profile
from edgesmith.models.pointnet.settings import Settings
from edgesmith.models.rcnx.description import METADATA_KEY, read_description
from edgesmith.models.rcnx.presets import PRESETS, Architecture, Level
from edgesmith.models.rcnx.train import train_classifier
from edgesmith.models.storage import load_model, read_metadata
from edgesmith.models.training import loop
from edgesmith.models.training.checkpoint import is_inherited
from edgesmith.models.training.task import Recipe
from edgesmith.models.training.trial_files import with_described_recipe
from edgesmith.models.tuning.search import tune
from edgesmith.site_scan.scenes.dataset import list_scenes, read_scene
from edgesmith.site_scan.segmentation.labelling import label_points
from edgesmith.site_scan.segmentation.train import train_pointnet
from edgesmith.tasks.labels import labels_from_metadata

TINY = Architecture(
    levels=(Level(8, 8, 8, 2, capsule_types=2, stride=2, grid=2),), capsule_size=4, head_size=4, rounds=2
)


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    with tarfile.open(Path(__file__).parent / "stored" / "0.2.0.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


def stopped_run(stored, name, folder):
    """The output's path, in a folder with all that 0.2.0 left of the run."""
    for path in stored.glob(f"{name}.*"):
        shutil.copy(path, folder)
    return folder / f"{name}.keras"


def assert_same_weights(model, other):
    for ours, theirs in zip(load_model(model).get_weights(), load_model(other).get_weights(), strict=True):
        np.testing.assert_array_equal(ours, theirs)


def train_on_scenes(stored, output, preset, epochs=1, seed=0):
    recipe = Recipe(epochs, batch_size=48 if preset == "context" else 4, seed=seed, bfloat16=False)
    settings = Settings(preset, points=128, voxel=0.5)
    return train_pointnet(stored / "scenes.h5", output, settings, recipe, validation=0, workers=1)


def scene_of(stored):
    classes, (name,) = list_scenes(stored / "scenes.h5")
    return read_scene(stored / "scenes.h5", name), classes


def test_scenes(stored):
    scene, classes = scene_of(stored)
    assert scene["points"].shape == scene["colours"].shape == (6, 250, 3)
    assert classes[np.bincount(scene["labels"].ravel()).argmax()] == "ground"


@pytest.mark.parametrize("preset", ["context", "chip", "thesis"])
def test_a_pointnet_labels_as_it_did(stored, preset):
    points = scene_of(stored)[0]["points"].reshape(-1, 3)
    labels = label_points(points, stored / f"{preset}.keras", workers=1)
    classes, confidence = np.load(stored / "expected.npz")[preset]
    assert np.mean(labels.classes == classes) > 0.995  # another processor may break a tie otherwise
    assert np.mean(np.abs(labels.confidence.astype(int) - confidence) <= 1) > 0.995


@pytest.mark.parametrize(("name", "preset"), [("context", "context"), ("chip", "chip"), ("chip", "plain")])
def test_a_stopped_pointnet_resumes(stored, tmp_path, name, preset):
    trained = train_on_scenes(stored, stopped_run(stored, name, tmp_path), preset)
    assert_same_weights(trained.path, stored / f"{name}.keras")
    settings = Settings.from_metadata(read_metadata(trained.path), "model")
    assert settings.preset == ("plain" if name == "chip" else name)


def test_a_stopped_pointnet_can_be_stopped_again(stored, tmp_path, monkeypatch, capsys):
    output, save = stopped_run(stored, "chip", tmp_path), loop.save_checkpoint

    def save_and_stop(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(loop, "save_checkpoint", save_and_stop)
    with pytest.raises(KeyboardInterrupt):
        train_on_scenes(stored, output, "chip", epochs=2)
    assert len(train_on_scenes(stored, output, "chip", epochs=2).history.epochs) == 2
    assert "Resuming after epoch 2" in capsys.readouterr().err


def test_a_stopped_pointnet_is_not_taken_for_another_run(stored, tmp_path, monkeypatch):
    output = stopped_run(stored, "chip", tmp_path)
    with pytest.raises(EdgesmithError, match="other settings"):
        train_on_scenes(stored, output, "plain", seed=1)

    checkpoint = tmp_path / "chip.checkpoint.npz"
    np.savez(checkpoint, header=json.dumps({"version": 2, "run": "a false start", "epochs": []}))

    def stop(twin, *_):
        raise KeyboardInterrupt(twin.name)

    monkeypatch.setattr(loop, "train_epoch", stop)
    with pytest.raises(KeyboardInterrupt, match="pointnet_chip"):
        train_on_scenes(stored, output, "chip")
    checkpoint.write_bytes(b"damaged")
    assert not is_inherited(checkpoint)


def test_a_stopped_capsule_network_resumes(stored, tmp_path):
    output, recipe = stopped_run(stored, "rcnx", tmp_path), Recipe(1, bfloat16=False)
    train_classifier(TINY, stored / "pictures", output, recipe, size=(16, 16))
    assert_same_weights(output, stored / "rcnx.keras")


def test_a_capsule_network_scores_as_it_did(stored):
    pictures = np.linspace(-2, 2, 2 * 16 * 16 * 3, dtype=np.float32).reshape(2, 16, 16, 3)
    scores = load_model(stored / "rcnx.keras")(pictures)
    np.testing.assert_allclose(scores, np.load(stored / "expected.npz")["rcnx"], atol=1e-4)
    assert read_description(read_metadata(stored / "rcnx.keras")[METADATA_KEY], "model") == TINY


def test_converted_models_keep_their_descriptions(stored):
    for metadata in (load_graph(stored / "rcnx.tflite").metadata, read_metadata(stored / "rcnx.keras")):
        assert labels_from_metadata(metadata) == ["blue", "green", "red"]
        assert Preprocessing.from_metadata(metadata) == Preprocessing(mean=(128.0,), std=(64.0,))
    metadata = load_graph(stored / "chip.tflite").metadata
    assert Settings.from_metadata(metadata, "model") == Settings("plain", points=128, voxel=0.5)


def test_a_study_carries_on(stored, tmp_path, monkeypatch):
    monkeypatch.setitem(PRESETS, "tiny", TINY)
    folder = shutil.copytree(stored / "study", tmp_path / "study")
    options = {"trials": 2, "epochs": 1, "size": (16, 16), "max_ms": 2}
    old, new = tune("tiny", stored / "pictures", folder, lambda *_: 3, **options).trials
    assert (old.ms, old.best, old.pruned, new.pruned) == (1.5, True, None, "It is slower than 2 ms.")

    text = (stored / "study" / "trial-0.json").read_bytes()
    assert json.loads((folder / "trial-0.json").read_bytes()) == json.loads(text)
    assert read_description(text, "trial").head_size == old.settings["head_size"]
    assert with_described_recipe(Recipe(), text, "trial").learning_rate == old.settings["learning_rate"]


def test_a_profile(stored):
    profile = read_profile(stored / "profile.json")
    written = json.loads((stored / "profile.json").read_bytes())
    assert (profile.cycles, profile.working_ram_bytes) == (227_390, 4_872)
    assert all(asdict(profile)[key] == written[key] for key in written.keys() - {"version", "ram_bytes"})


def test_board_files(stored):
    """The first was shipped, and users copied it. The second is the manual's example."""
    copied, shipped = load_board(stored / "evk.toml"), load_board("mimxrt1060-evk")
    assert replace(copied, probe_target=shipped.probe_target) == shipped
    board = load_board(stored / "gate.toml")
    assert (board.clock_mhz, board.sdram, board.uart.instance, board.flash.size) == (528, None, 6, 2 << 20)
    assert board.reserved == (Span("calibration", 0x601FF000, 4096),)


def test_a_rescue_file(stored, tmp_path, monkeypatch):
    path, flash = Path(shutil.copy(stored / "rescue.json", tmp_path)), bytearray(b"\xff" * (1 << 16))
    monkeypatch.setattr(rescue, "rescue_file", lambda _: path)
    device = SimpleNamespace(
        chip_id=1,
        read=lambda at, length, _: bytes(flash[at : at + length]),
        write=lambda at, data, _: flash.__setitem__(slice(at, at + len(data)), data),
        checksums=lambda at, length: sector_checksums(bytes(flash[at : at + length]), 4096),
    )
    rescue.put_back_neighbours(device, 4096)
    assert flash.strip(b"\xff") == b"calibration" and flash.index(b"c") == 35_224 and not path.exists()


@pytest.mark.parametrize("name", ["recording.csv", "recording.jsonl"])
def test_a_recording_grows_by_the_same_rows(stored, tmp_path, name):
    monitor(log=stored / "uart.log", record=shutil.copy(stored / name, tmp_path))
    rows = (stored / name).read_bytes().splitlines()
    assert (tmp_path / name).read_bytes().splitlines() == rows + rows[-2:]


def test_progress_results(stored):
    from edgesmith.site_scan.progress.previous import read_previous  # it alone needs Open3D

    result, table = read_previous(stored / "result.json"), read_previous(stored / "elements.csv")
    shares = list(result.complete.values())
    assert [shares.count(share) for share in (1, 0, None)] == [14, 8, 1]
    assert result.date == date(2026, 6, 1) and table.complete == result.complete
