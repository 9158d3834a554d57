from dataclasses import replace

import numpy as np
import pytest
from edgesmith.common.errors import EdgesmithError
from edgesmith.edge_render.device import open_device
from support.programs import skip_without
from support.volumes import blobs


def _opened(api):
    try:
        return open_device(api=api)
    except EdgesmithError as error:
        skip_without(f"a device ({error.cause})")


@pytest.fixture(scope="session")
def any_device():
    return _opened(None)


@pytest.fixture
def device(any_device):
    any_device.activate()
    return any_device


@pytest.fixture
def es_device():
    return _opened("es")


@pytest.fixture
def mesa(device):
    if not device.info.renderer.startswith("llvmpipe"):
        skip_without("Mesa's llvmpipe as the device")


@pytest.fixture
def compute_device(device, monkeypatch):
    """It takes the paths of a GPU."""
    if not device.has_compute:
        skip_without("compute shaders")
    monkeypatch.setattr(device, "info", replace(device.info, software=False))
    return device


@pytest.fixture(params=["compute", "no compute"])
def either_device(request, device, monkeypatch):
    if request.param == "compute":
        return request.getfixturevalue("compute_device")
    monkeypatch.setattr(device, "has_compute", False)
    return device


@pytest.fixture
def volume_file(tmp_path):
    path = tmp_path / "lumps é.npy"
    np.save(path, blobs())
    return path
