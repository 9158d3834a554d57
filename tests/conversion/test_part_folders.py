import pytest
from edgesmith.common.data import open_data
from PIL import Image


@pytest.mark.parametrize(
    ("train", "test"), [("training_set", "test_set"), ("seg_train/seg_train", "seg_test/seg_test")]
)
def test_loosely_named_parts_are_not_classes(tmp_path, train, test):
    for part, count in ((train, 3), (test, 1)):
        for name in ("cats", "dogs"):
            (tmp_path / part / name).mkdir(parents=True)
            for index in range(count):
                Image.new("RGB", (4, 4)).save(tmp_path / part / name / f"{index}.png")
    for split, count in (("train", 6), ("test", 2)):
        data = open_data(tmp_path, split)
        assert (list(data.class_names), len(data)) == (["cats", "dogs"], count)
        assert len(next(iter(data.pixel_batches(4, 4, 3)))) == count
