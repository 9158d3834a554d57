import io

import numpy as np
import pytest
from edgesmith.common.errors import EdgesmithError
from edgesmith.common.pictures import fit_picture, read_picture
from edgesmith.common.preprocessing import Preprocessing, settle_preprocessing
from edgesmith.convert.graph.ir import Graph, Quantization, Tensor
from edgesmith.tasks.inputs import Picture
from edgesmith.tasks.labels import labels_from_metadata, read_labels
from edgesmith.tasks.options import TaskOptions
from edgesmith.tasks.runs import Batch
from PIL import Image


def saved(picture, kind="PNG", **options):
    file = io.BytesIO()
    picture.save(file, kind, **options)
    return io.BytesIO(file.getvalue())


def tensor(shape, dtype="int8", scale=1 / 255, zero_point=-128):
    quantization = None if dtype == "float32" else Quantization.per_tensor(scale, zero_point)
    return Tensor("x", shape, np.dtype(dtype), quantization)


def picture_input(x, preprocessing):
    return Picture(
        Graph([], [x], [x], metadata=preprocessing.to_metadata() if preprocessing else {}), TaskOptions()
    )


@pytest.mark.parametrize(
    ("picture", "kind", "colour"),
    [
        (Image.new("L", (4, 4), 90), "PNG", (90, 90, 90)),
        (Image.new("I;16", (4, 4), 90 * 257), "PNG", (90, 90, 90)),
        (Image.new("CMYK", (4, 4), (255, 0, 0, 0)), "TIFF", (0, 255, 255)),
        (Image.new("RGBA", (4, 4), (9, 9, 9, 0)), "PNG", (255, 255, 255)),
        (Image.new("RGB", (4, 4), (255, 0, 0)).convert("P"), "GIF", (255, 0, 0)),
    ],
)
def test_every_mode_becomes_rgb(picture, kind, colour):
    assert (read_picture(saved(picture, kind)) == colour).all()


def test_a_phone_picture_is_turned_upright():
    exif = Image.Exif()
    exif[0x0112] = 6
    assert read_picture(saved(Image.new("RGB", (16, 8)), "JPEG", exif=exif)).shape == (16, 8, 3)


@pytest.mark.parametrize("cut", [0, 20, 200])
def test_a_damaged_picture_is_refused(cut):
    noise = np.random.default_rng(0).integers(0, 256, (20, 20, 3), np.uint8)
    with pytest.raises(EdgesmithError, match="not a picture"):
        read_picture(io.BytesIO(saved(Image.fromarray(noise)).read()[:cut]))


def test_fitting_agrees_with_pillow_at_a_whole_ratio():
    pixels = np.random.default_rng(0).integers(0, 256, (32, 48, 3), np.uint8)
    expected = Image.fromarray(pixels[:, 8:40]).reduce(4)
    assert (fit_picture(pixels, 8, 8) == np.asarray(expected)).all()
    assert (fit_picture(pixels, 8, 8, 1)[..., 0] == np.asarray(expected.convert("L"))).all()


def test_without_preprocessing_pixels_span_the_range():
    for dtype, ends in (("int8", [-128, 127]), ("uint8", [0, 255]), ("int16", [-32768, 32767])):
        picture = picture_input(tensor((1, 4, 4, 3), dtype, 0.3, 5), None)
        assert picture.table[0, [0, 255]].tolist() == ends
        assert "assumed" in picture.describe()


def test_stated_preprocessing_is_quantized_for_each_channel_in_the_models_order():
    stated = Preprocessing.from_options("104, 117, 123", "64", bgr=True)
    picture = picture_input(tensor((1, 3, 2, 2), scale=1 / 32, zero_point=3), stated)
    (encoded,) = picture.encode(Batch(pixels=np.full((1, 2, 2, 3), (255, 17, 0), np.uint8)))
    assert encoded[0, 0, :, 0, 0].tolist() == [-104 // 2 + 3, (17 - 117) // 2 + 3, (255 - 123) // 2 + 3]


@pytest.mark.parametrize(
    ("mean", "std"), [("a", None), ("1,2", None), (None, "0"), ("nan", None), ("", None)]
)
def test_bad_options_are_refused(mean, std):
    with pytest.raises(EdgesmithError):
        picture_input(tensor((1, 4, 4, 3)), Preprocessing.from_options(mean, std))


def test_stored_layouts_stay_readable_and_newer_ones_are_refused():
    stored = {
        "edgesmith.preprocessing": b'{"version": 1, "mean": [1, 2, 3], "std": [4], "bgr": true}',
        "edgesmith.labels": b'{"version": 1, "labels": ["a", "b"]}',
    }
    assert Preprocessing.from_metadata(stored) == Preprocessing((1, 2, 3), (4,), True)
    assert labels_from_metadata(stored) == ["a", "b"]
    newer = dict.fromkeys(stored, b'{"version": 2}')
    for read in (Preprocessing.from_metadata, labels_from_metadata):
        with pytest.raises(EdgesmithError, match="newer"):
            read(newer)


def test_options_may_not_contradict_the_model():
    carried = Preprocessing((127.5,), (127.5,))
    assert settle_preprocessing(carried.to_metadata(), Preprocessing((127.5,) * 3, (127.5,))) == carried
    with pytest.raises(EdgesmithError, match="carries its own"):
        settle_preprocessing(carried.to_metadata(), Preprocessing((0,), (255,)))


@pytest.mark.parametrize(
    "text",
    [
        "tabby cat\nmüsli, dry\n",
        "\ufefftabby cat\r\n\r\nmüsli, dry",
        "tabby cat\rmüsli, dry\r",
        '  tabby cat ,,\n"müsli, dry",,\n,,\n',
        "0 tabby cat\n1 müsli, dry\n",
        'id,name\n0,tabby cat\n1,"müsli, dry"\n',
        ";label\n1;müsli, dry\n0;tabby cat\n",
    ],
)
def test_labels_as_people_save_them(tmp_path, text):
    (tmp_path / "labels.txt").write_bytes(text.encode())
    assert read_labels(tmp_path / "labels.txt", 2) == ["tabby cat", "müsli, dry"]


def test_numbers_stay_only_where_they_tell_the_classes_apart(tmp_path):
    counts = ["0 people", "1 person", "2 people"]
    birds = ["crane", "crane", *(f"bird {number}" for number in range(998))]
    for lines, labels in ((counts, counts), ([f"{n} {name}" for n, name in enumerate(birds)], birds)):
        (tmp_path / "labels.txt").write_text("\n".join(lines), encoding="utf-8")
        assert read_labels(tmp_path / "labels.txt") == labels


def test_labels_of_the_wrong_length_are_refused(tmp_path):
    (tmp_path / "labels.txt").write_text("Classes\ncat\ndog\n", encoding="utf-8")
    with pytest.raises(EdgesmithError, match=r"3 labels .*'Classes'.* 2 classes"):
        read_labels(tmp_path / "labels.txt", 2)
