import warnings

import numpy as np
import pytest
from edgesmith.common.data import open_data
from edgesmith.common.errors import EdgesmithError
from edgesmith.common.pictures import fit_picture
from PIL import Image


def test_large_pictures_keep_their_order_and_a_damaged_one_is_named(tmp_path):
    photographs = np.random.default_rng(0).integers(0, 256, (40, 120, 160, 3), np.uint8)
    for number, pixels in enumerate(photographs):
        Image.fromarray(pixels).save(tmp_path / f"{number:02}.bmp")
    filters = list(warnings.filters)
    batches = list(open_data(tmp_path).pixel_batches(16, 16, size=15))
    assert list(map(len, batches)) == [15, 15, 10]
    np.testing.assert_array_equal(np.concatenate(batches), fit_picture(photographs, 16, 16))
    assert warnings.filters == filters

    (tmp_path / "17.bmp").write_bytes(bytes(50_000))
    with pytest.raises(EdgesmithError, match=r"17\.bmp is not a picture"):
        list(open_data(tmp_path).pixel_batches(16, 16))
