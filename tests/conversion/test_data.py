import os
import pickle
import shutil

import h5py
import numpy as np
import pytest
from edgesmith.common.data import open_data, wrap_arrays
from edgesmith.common.errors import EdgesmithError
from edgesmith.common.preprocessing import Preprocessing
from PIL import Image

GREYS = {"cat": 10, "Guinea_pig": 90, "zebra": 200}
X = np.arange(6 * 4 * 5 * 3, dtype=np.float32).reshape(6, 4, 5, 3)
Y = np.array([0, 1, 2, 2, 1, 0])


def write_pictures(folder, greys=GREYS, count=3):
    for name, grey in greys.items():
        (folder / name).mkdir(parents=True)
        for number in range(count):
            Image.new("RGB", (6 + number, 6), (grey, grey, 0)).save(folder / name / f"{number}.PNG")
    return folder


def everything(dataset, shape, **options):
    return np.concatenate([batch[0] for batch in dataset.batches([shape], size=4, **options)])


@pytest.mark.parametrize("form", ["folder", "zip", "gztar", "tar", "archives"])
def test_each_form_of_class_folders_pairs_pictures_with_their_classes(tmp_path, form):
    path = write_pictures(tmp_path / "all" / "pets").parent
    (path / "pets" / ".DS_Store").write_bytes(b"")
    (path / "pets" / "cat" / "._0.PNG").write_bytes(b"resource fork")
    (path / "pets" / "cat" / "Thumbs.db").write_bytes(b"")
    if form == "archives":
        for name in GREYS:
            shutil.make_archive(tmp_path / "parts" / f"part-{name}", "gztar", path, f"pets/{name}")
        path = tmp_path / "parts"
    elif form != "folder":
        path = shutil.make_archive(tmp_path / "pets", form, path)
    dataset = open_data(path).with_classes(["zebra", "guinea pig", "dog", "Cat"])
    greys = everything(dataset, (4, 4, 3))[:, 0, 0, 0]
    assert sorted(zip(dataset.targets, greys, strict=True)) == [(0, 200)] * 3 + [(1, 90)] * 3 + [(3, 10)] * 3


def test_the_wanted_part_is_picked(tmp_path):
    write_pictures(tmp_path / "Train", count=3)
    write_pictures(tmp_path / "val", count=1)
    assert [len(open_data(tmp_path, split)) for split in ("train", "test")] == [9, 3]
    assert open_data(tmp_path, "train").class_names == ["Guinea_pig", "cat", "zebra"]


def test_numbered_folders_are_class_numbers(tmp_path):
    dataset = open_data(write_pictures(tmp_path, {"10": 10, "2": 2}, 1)).with_classes(None, 11)
    assert dataset.targets.tolist() == everything(dataset, (4, 4, 3))[:, 0, 0, 0].tolist() == [10, 2]


def test_a_subset_is_drawn_from_every_class(tmp_path):
    assert set(open_data(write_pictures(tmp_path, count=10)).subset(12).targets) == {0, 1, 2}


def test_pictures_are_preprocessed_and_arrays_are_not(tmp_path):
    stated = Preprocessing((10,), (2,), bgr=True)
    pictures = everything(open_data(write_pictures(tmp_path, {"a": 30})), (3, 4, 4), preprocessing=stated)
    assert pictures[0, :, 0, 0].tolist() == [-5, 10, 10]
    assert np.array_equal(everything(wrap_arrays([X]), (4, 5, 3), preprocessing=stated), X)


@pytest.mark.parametrize(
    "arrays",
    [
        {"x": X, "y": Y},
        {"images": X.astype(np.uint16), "labels": Y[:, None].astype(float)},
        {"X_train": X[:1], "y_train": Y[:1], "X_test": X, "y_test": np.eye(3)[Y]},
        {"arr_0": X.transpose(0, 3, 1, 2), "arr_1": np.array([b"a", b"b", b"c"])[Y]},
    ],
)
@pytest.mark.parametrize("suffix", [".npz", ".h5"])
def test_arrays_as_people_name_and_shape_them(tmp_path, arrays, suffix):
    path = tmp_path / f"data{suffix}"
    if suffix == ".npz":
        np.savez(path, **arrays)
    else:
        with h5py.File(path, "w") as file:
            file.update(arrays)
    dataset = open_data(path).with_classes(None, 3).take(np.array([0, 2, 5]))
    assert np.array_equal(everything(dataset, (4, 5, 3)), X[[0, 2, 5]])
    assert dataset.targets.tolist() == [0, 2, 0]


@pytest.mark.parametrize("protocol", [None, 2, 4, 5])
def test_cifar_batches(tmp_path, protocol):
    planes = np.random.default_rng(0).integers(0, 256, (2, 3072), np.uint8)
    if protocol is None:
        (tmp_path / "test_batch.bin").write_bytes(np.column_stack([np.uint8([3, 9]), planes]).tobytes())
    else:
        labels = [3, 9] if protocol == 2 else np.array([3, 9])
        (tmp_path / "test_batch").write_bytes(pickle.dumps({b"data": planes, b"labels": labels}, protocol))
    dataset = open_data(tmp_path)
    assert [dataset.class_names[target] for target in dataset.targets] == ["cat", "truck"]
    assert np.array_equal(
        everything(dataset, (32, 32, 3)), planes.reshape(2, 3, 32, 32).transpose(0, 2, 3, 1)
    )


def test_a_pickle_runs_no_code(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    (tmp_path / "test_batch").write_bytes(pickle.dumps(MakesFolder()))
    with pytest.raises(EdgesmithError, match="mkdir"):
        open_data(tmp_path)
    assert not (tmp_path / "made").exists()


def test_faults_in_pictures_are_named(tmp_path):
    folder = write_pictures(tmp_path / "pets")
    with pytest.raises(EdgesmithError, match=r"'zebra'.*not among"):
        open_data(folder).with_classes(["cat", "guinea pig"])
    with pytest.raises(EdgesmithError, match="3 classes, and the model has 5"):
        open_data(folder).with_classes(None, 5)
    with pytest.raises(EdgesmithError, match=r"holds pictures, and the model takes \(640,\)"):
        everything(open_data(folder), (640,))
    (folder / "cat" / "broken.jpg").write_bytes(b"not a picture")
    with pytest.raises(EdgesmithError, match=r"broken\.jpg"):
        everything(open_data(folder), (4, 4, 3))
    shutil.make_archive(tmp_path / "cut", "gztar", folder)
    (tmp_path / "cut.tar.gz").write_bytes((tmp_path / "cut.tar.gz").read_bytes()[:-200])
    with pytest.raises(EdgesmithError, match="cut short"):
        open_data(tmp_path / "cut.tar.gz")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": X[:, :3]}, r"shape \(3, 5, 3\), and the model takes \(4, 5, 3\)"),
        ({"x": np.where(X == 70, np.nan, X)}, "Sample 1 .* NaN"),
        ({"x": X, "y": Y[:2]}, "differ in length"),
        ({"a": X, "b": Y}, "no array called x; it has: a, b"),
        ({"x": np.array([{}], object)}, "cannot be read as arrays"),
        ({"x": X[:0]}, "no samples"),
    ],
)
def test_faults_in_arrays_are_named(tmp_path, arrays, message):
    np.savez(tmp_path / "data.npz", **arrays)
    with pytest.raises(EdgesmithError, match=message):
        everything(open_data(tmp_path / "data.npz"), (4, 5, 3))


@pytest.mark.parametrize("parts", [[""], ["train", "test"]])
def test_a_class_may_be_called_train(tmp_path, parts):
    for part in parts:
        write_pictures(tmp_path / part, {"bus": 1, "car": 2, "train": 3}, 1)
    for split in ("train", "test"):
        dataset = open_data(tmp_path, split)
        assert (dataset.class_names, dataset.targets.tolist()) == (["bus", "car", "train"], [0, 1, 2])


def test_unlabelled_parts_are_no_classes(tmp_path):
    write_pictures(tmp_path, {"train": 1, "test": 2, "extra": 3}, 2)
    assert (len(open_data(tmp_path, "train")), open_data(tmp_path).targets) == (2, None)


def test_arrays_of_objects_are_not_unpickled(tmp_path):
    objects = np.array([{}], object)
    np.save(tmp_path / "x.npy", objects)
    (tmp_path / "test_batch").write_bytes(pickle.dumps({"data": objects, "labels": [0]}))
    for name in ("x.npy", "test_batch"):
        with pytest.raises(EdgesmithError, match=name):
            open_data(tmp_path / name)


def test_hdf5_reads_no_other_file(tmp_path):
    (tmp_path / "other").write_bytes(bytes(4))
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file.create_dataset("x", (2, 2), "u1", external=[(tmp_path / "other", 0, 4)])
    with pytest.raises(EdgesmithError, match="points to another file"):
        open_data(tmp_path / "x.h5")
