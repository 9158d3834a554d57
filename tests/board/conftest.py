import pytest
from edgesmith.host_tools.flash import rescue
from support.firmware import c_firmware, dense_graph, eiq_firmware

LISTENER = 'int main(void) { model_init(); model_run(); board_print("%s\\n"); for (;;) board_get_byte(); }'


@pytest.fixture(autouse=True)
def rescue_folder(monkeypatch, tmp_path_factory):
    folder = tmp_path_factory.mktemp("rescue")
    monkeypatch.setattr(rescue, "rescue_file", lambda chip_id: folder / f"{chip_id:x}.json")
    return folder


@pytest.fixture(scope="session")
def firmware():
    return eiq_firmware(dense_graph())


@pytest.fixture(scope="session")
def two_images():
    """Of different lengths, with most sectors different."""
    return [
        c_firmware(LISTENER % name, dense_graph(inputs, 24, seed)).binary
        for name, inputs, seed in (("old", 512, 1), ("new", 384, 2))
    ]
