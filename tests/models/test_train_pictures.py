from dataclasses import replace

import numpy as np
import pytest
from edgesmith.common.errors import EdgesmithError
from edgesmith.common.preprocessing import Preprocessing
from edgesmith.models.rcnx.augmentation import augment
from edgesmith.models.rcnx.examples import load_examples
from edgesmith.models.rcnx.network import build_network
from edgesmith.models.rcnx.task import prepare
from edgesmith.models.rcnx.train import train_classifier
from edgesmith.models.storage import load_model, read_metadata
from edgesmith.models.training.task import Recipe
from edgesmith.tasks.labels import labels_from_metadata
from PIL import Image
from support.class_folders import COLOURS, TINY, write_class_folders


def test_a_tiny_set_is_learnt_and_the_model_carries_what_it_needs(tmp_path):
    data, output = write_class_folders(tmp_path / "mes données"), tmp_path / "out" / "model.keras"
    trained = train_classifier(replace(TINY, decoder=True), data, output, Recipe(20), size=(16, 20))

    assert trained.history.accuracy == 1
    assert sorted(path.name for path in output.parent.iterdir()) == ["model.html", "model.keras"]
    metadata, model = read_metadata(output), load_model(output)
    assert labels_from_metadata(metadata) == list(COLOURS)
    assert not any("decoder" in layer.name for layer in model.layers)
    examples = load_examples(data, (16, 20))
    scores = model(Preprocessing.from_metadata(metadata).apply(examples.stored))
    np.testing.assert_array_equal(np.argmax(scores, -1), examples.classes)
    with pytest.raises(EdgesmithError, match="is an input"):
        train_classifier(TINY, data, output, start_from=output)


def test_a_folder_as_people_keep_it(tmp_path, capsys):
    data = write_class_folders(tmp_path, count=2)
    (data / "empty").mkdir()
    (data / "red" / "Thumbs.db").write_bytes(b"\0")
    (data / "notes.txt").write_text("mine", encoding="utf-8")
    Image.new("L", (50, 20), 90).save(data / "red" / "a grey.PNG")
    Image.new("RGB", (20, 20), (255, 0, 0)).convert("CMYK").save(data / "red" / "b print.jpg")
    white_on_top = np.zeros((20, 20, 3), np.uint8)
    white_on_top[:10] = 255
    exif = Image.Exif()
    exif[0x0112] = 3  # upside down
    Image.fromarray(white_on_top[::-1]).save(data / "red" / "c turned.jpg", exif=exif)

    examples = load_examples(data)
    assert examples.labels == list(COLOURS)
    assert "empty holds no pictures" in capsys.readouterr().err
    grey, printed, turned = examples.stored[-3:].astype(int)
    assert (grey == 90).all() and np.abs(printed - (255, 0, 0)).max() < 8
    assert turned[0].min() > 240 and turned[-1].max() < 15
    assert sorted(examples.classes[examples.validation]) == [0, 1, 2]
    assert not set(examples.training) & set(examples.validation)


def test_validation_never_comes_from_the_test_part(tmp_path):
    write_class_folders(tmp_path / "test", count=7)
    with pytest.raises(EdgesmithError, match="only a test part"):
        load_examples(tmp_path)
    write_class_folders(tmp_path / "train", count=10)
    examples = load_examples(tmp_path)
    assert (len(examples.training), len(examples.validation)) == (27, 3)
    write_class_folders(tmp_path / "val", count=2)
    examples = load_examples(tmp_path)
    assert (len(examples.training), len(examples.validation)) == (30, 6)


def test_grey_arrays_are_taken_as_they_are(tmp_path):
    values = np.random.default_rng(0).random((8, 16, 18), np.float32)
    np.savez(tmp_path / "data.npz", x=values, y=np.arange(8) % 2)
    examples = load_examples(tmp_path / "data.npz")
    assert examples.preprocessing is None and examples.labels == ["0", "1"]
    np.testing.assert_array_equal(examples.inputs(np.arange(8))[..., 0], values)


def test_the_decoder_draws_raw_arrays_on_the_scale_of_pictures(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (8, 16, 16), np.uint8)
    np.savez(tmp_path / "data.npz", x=pixels, y=np.arange(8) % 2)
    examples = load_examples(tmp_path / "data.npz")
    _, task = prepare(build_network(TINY, 2, examples.shape), replace(TINY, decoder=True), examples)
    (pictures, _), (_, drawn) = task.batch(np.arange(task.samples), np.random.default_rng(0))
    assert pictures.mean() > 100 and np.mean(drawn**2) == pytest.approx(1, abs=0.3)


def test_augmentation_mirrors_only_when_asked():
    ramps = np.broadcast_to(np.linspace(-1, 1, 32, dtype=np.float32)[:, None], (64, 32, 32, 3))
    for flip, fewest, most in ((False, 0, 0), (True, 16, 48)):
        changed = augment(ramps, np.random.default_rng(0), flip)
        mirrored = changed[:, :, :16].mean(axis=(1, 2, 3)) > changed[:, :, 16:].mean(axis=(1, 2, 3))
        assert fewest <= mirrored.sum() <= most


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("rcnx", "-o", "model.h5"), "ends in .keras"),
        (("resnet", "-o", "model.keras"), "Choose from"),
        (("rcnx", "-o", "model.keras", "--size", "big"), "not a size"),
        (("rcnx", "-o", "model.keras"), "needs 2 to"),
    ],
)
def test_mistakes_are_named_before_training(arguments, message, edgesmith, tmp_path):
    data = write_class_folders(tmp_path / "data", 2, {"red": COLOURS["red"]})
    assert message in edgesmith("train", *arguments, "--data", data, status=1, cwd=tmp_path).stderr
