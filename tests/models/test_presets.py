import json

import numpy as np
import pytest
from edgesmith.common.errors import EdgesmithError
from edgesmith.models.rcnx.decoder import with_decoder
from edgesmith.models.rcnx.description import describe, read_description
from edgesmith.models.rcnx.network import build_network
from edgesmith.models.rcnx.presets import PRESETS
from edgesmith.models.storage import load_model, read_metadata, save_model
from support.class_folders import TINY

PARAMETERS = {
    "rcnx": (0.95 * 1.58e6, 1.05 * 1.58e6),
    "rcn2": (0.95 * 1.95e6, 1.05 * 1.95e6),
    "rcnx-chip": (0, 0.79e6),
}


@pytest.mark.parametrize("name", PRESETS)
def test_a_preset_has_its_size_and_survives_saving(name, tmp_path):
    network = build_network(name)
    fewest, most = PARAMETERS[name]
    assert fewest <= network.count_params() <= most
    save_model(network, tmp_path / "modèle.keras", {"key": b"value"})
    pictures = np.random.default_rng(0).normal(size=(2, 32, 32, 3)).astype(np.float32)
    np.testing.assert_array_equal(load_model(tmp_path / "modèle.keras")(pictures), network(pictures))
    assert read_metadata(tmp_path / "modèle.keras") == {"key": b"value"}
    assert read_description(describe(PRESETS[name]), name) == PRESETS[name]


def test_the_decoder_redraws_any_size_with_weights_that_ignore_the_class():
    few, many = (with_decoder(build_network(TINY, classes, (18, 23, 1))) for classes in (2, 7))
    assert few.output_shape[1] == (None, 18, 23, 1)
    assert few.get_layer("decoder_dense").count_params() == many.get_layer("decoder_dense").count_params()


def test_the_description_of_version_1_still_opens():
    level = {"width": 8, "inner": 8, "outer": 8, "cardinality": 2, "capsule_types": 2, "stride": 2, "grid": 2}
    stored = {"version": 1, "capsule_size": 4, "head_size": 4, "rounds": 2}
    assert read_description(json.dumps(stored | {"levels": [level | {"blocks": ["resnext"]}]}), "") == TINY


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 3}, "newer"),
        ({"rounds": 0}, "rounds cannot be 0"),
        ({"head_size": 10**9}, "head_size cannot be"),
        ({"activation": "os.system"}, "activation cannot be"),
        ({"levels": []}, "must each number"),
        ({"colour": 1}, "colour"),
    ],
)
def test_a_bad_description_is_refused(change, message):
    with pytest.raises(EdgesmithError, match=message):
        read_description(json.dumps(json.loads(describe(TINY)) | change), "mine.json")
