"""VTK's own files, which need an extra of their own."""

import re
import sys

import numpy as np
import pytest
from edgesmith.common.errors import EdgesmithError
from edgesmith.edge_render.volume_files import load_volume
from vtkmodules import vtkCommonDataModel, vtkIOLegacy, vtkIOXML
from vtkmodules.util.numpy_support import numpy_to_vtk

VOXELS = np.arange(5 * 6 * 8, dtype=np.uint16).reshape(5, 6, 8)


def write_vtk(path, in_cells=False, **settings):
    image = vtkCommonDataModel.vtkImageData()
    image.SetDimensions([side + in_cells for side in VOXELS.shape[::-1]])
    image.SetSpacing(1, 2, 4)
    image.SetOrigin(10, 20, 30)
    array = numpy_to_vtk(VOXELS.ravel())
    array.SetName("density")
    (image.GetCellData() if in_cells else image.GetPointData()).AddArray(array)
    writer = (
        vtkIOXML.vtkXMLImageDataWriter if path.suffix == ".vti" else vtkIOLegacy.vtkStructuredPointsWriter
    )
    writer(file_name=str(path), input_data=image, **settings).Write()
    return path


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("a.vti", {}),
        ("a.vti", {"encode_appended_data": False, "header_type": 64}),
        ("a.vti", {"data_mode": 1, "in_cells": True}),
        ("a.vti", {"data_mode": 0}),
        ("a.vtk", {"file_type": 2}),
        ("a.vtk", {"in_cells": True}),
    ],
)
def test_vtk_files(tmp_path, capfd, name, settings):
    path = write_vtk(tmp_path / name, **settings)
    volume = load_volume(path)
    np.testing.assert_array_equal(volume.voxels, VOXELS)
    origin = [10.5, 21, 32] if "in_cells" in settings else [10, 20, 30]
    np.testing.assert_allclose(volume.affine[:3], np.column_stack([np.diag([1, 2, 4]), origin]))
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(EdgesmithError):
        load_volume(path)
    assert not capfd.readouterr().err


def test_blocks_that_claim_more_than_the_grid_holds(tmp_path):
    path = write_vtk(tmp_path / "a.vti", encode_appended_data=False, header_type=32)
    path.write_bytes(
        re.sub(rb"(\s_\x01\0\0\0)....", lambda found: found[1] + b"\0\0\0\xf0", path.read_bytes())
    )
    with pytest.raises(EdgesmithError, match="unpacks to more"):
        load_volume(path)


def test_without_vtk_its_files_name_the_extra_and_others_open(tmp_path, monkeypatch):
    path = write_vtk(tmp_path / "a.vti")
    np.save(tmp_path / "a.npy", VOXELS)
    for name in [name for name in sys.modules if name.startswith("vtkmodules")]:
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(EdgesmithError, match="--extra vtk"):
        load_volume(path)
    np.testing.assert_array_equal(load_volume(tmp_path / "a.npy").voxels, VOXELS)
