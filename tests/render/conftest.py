import numpy as np
import pytest
from edgesmith.edge_render.device import open_device
from support.volumes import blobs


@pytest.fixture
def device():
    return open_device()


@pytest.fixture(params=["compute", "no compute"])
def either_device(request, device, monkeypatch):
    if request.param == "no compute":
        monkeypatch.setattr(device, "has_compute", False)
    return device


@pytest.fixture
def volume_file(tmp_path):
    path = tmp_path / "lumps é.npy"
    np.save(path, blobs())
    return path
