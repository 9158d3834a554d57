"""Files that VTK writes, read without it."""

import base64
import itertools
import re

import numpy as np
import pytest
from edgesmith.common.errors import EdgesmithError
from edgesmith.edge_render.volume_files import load_volume
from vtkmodules import vtkCommonCore, vtkCommonDataModel, vtkIOLegacy, vtkIOXML
from vtkmodules.util.numpy_support import numpy_to_vtk

VOXELS = np.arange(5 * 6 * 8, dtype=np.uint16).reshape(5, 6, 8)


def named(values, name):
    array = numpy_to_vtk(values, deep=True)
    array.SetName(name)
    return array


def image_of(voxels=VOXELS, in_cells=False):
    """With all that may stand before and after the voxels."""
    image = vtkCommonDataModel.vtkImageData(spacing=(1, 2, 4), origin=(10, 20, 30))
    image.SetExtent(2, 9 + in_cells, -1, 4 + in_cells, 0, 4 + in_cells)
    image.SetDirectionMatrix(0, -1, 0, 1, 0, 0, 0, 0, 1)
    words = vtkCommonCore.vtkStringArray(name="Notes")
    for text in ("one", "two " * 30):
        words.InsertNextValue(text)
    image.GetFieldData().AddArray(words)
    image.GetFieldData().AddArray(named(np.array([0.5]), "TimeValue"))
    fields = image.GetCellData() if in_cells else image.GetPointData()
    fields.SetVectors(named(np.outer(VOXELS, [0.0, 3, 4]), "flow"))
    fields.GetVectors().GetRange(-1)  # which adds METADATA
    fields.SetScalars(named(voxels.ravel(), "mass density"))
    fields.AddArray(named(-VOXELS.ravel().astype(np.float32), "heat"))
    return image


def write(path, image, **settings):
    is_xml = path.suffix == ".vti"
    writer = vtkIOXML.vtkXMLImageDataWriter if is_xml else vtkIOLegacy.vtkStructuredPointsWriter
    writer(file_name=str(path), input_data=image, **settings).Write()
    return path


ENCODINGS = [{"data_mode": 1}, {"encode_appended_data": True}, {"encode_appended_data": False}]
WRITERS = [
    *(
        ("a.vti", encoding | {"compressor_type": packer, "header_type": bits, "block_size": 96})
        for encoding, packer, bits in itertools.product(ENCODINGS, range(4), (32, 64))
    ),
    ("a.vti", {}),
    ("a.vti", {"data_mode": 0}),
    ("a.vti", {"byte_order": 0}),
    ("a.vti", {"number_of_pieces": 3}),
    ("a.vtk", {"file_type": 1}),
    ("a.vtk", {"file_type": 2}),
    ("a.vtk", {"file_type": 2, "write_extent": True}),
]


@pytest.mark.parametrize(("name", "settings"), WRITERS)
def test_each_way_that_vtk_writes(tmp_path, name, settings):
    for in_cells, kind in itertools.product((False, True), ("u1", "i2", "i8", "f8")):
        image = image_of(VOXELS.astype(kind), in_cells)
        path = write(tmp_path / name, image, **settings)
        volume = load_volume(path)
        np.testing.assert_array_equal(volume.voxels, VOXELS)
        np.testing.assert_allclose(load_volume(path, dataset="flow").voxels, 5 * VOXELS)
        np.testing.assert_array_equal(load_volume(path, dataset="heat").voxels, -1.0 * VOXELS)

        reader = vtkIOXML.vtkXMLImageDataReader if name == "a.vti" else vtkIOLegacy.vtkStructuredPointsReader
        theirs, place = reader(file_name=str(path))(), [0.0] * 3
        index = np.add(theirs.GetExtent()[::2], [1, 2, 3]) + in_cells / 2
        theirs.TransformContinuousIndexToPhysicalPoint(index, place)
        np.testing.assert_allclose((volume.affine @ [1, 2, 3, 1])[:3], place)

    path.write_bytes(path.read_bytes()[:-400])
    with pytest.raises(EdgesmithError):
        load_volume(path, dataset="heat")


def test_a_header_that_is_encoded_apart_from_its_data(tmp_path):
    parts = (base64.b64encode(part.tobytes()).decode() for part in (np.uint32(VOXELS.nbytes), VOXELS))
    (tmp_path / "a.vti").write_text(
        '<VTKFile type="ImageData"><ImageData><Piece Extent="0 7 0 5 0 4"><PointData>'
        f'<DataArray type="UInt16" format="binary">\n{"".join(parts)}\n</DataArray>'
        "</PointData></Piece></ImageData></VTKFile>"
    )
    np.testing.assert_array_equal(load_volume(tmp_path / "a.vti").voxels, VOXELS)


def test_an_older_file_as_a_script_on_windows_writes_it(tmp_path):
    text = "# vtk DataFile Version 2.0\n\nascii\n\nDATASET STRUCTURED_POINTS\nDIMENSIONS 8 6 5\n"
    text += "ASPECT_RATIO 1 1 2\nPOINT_DATA 240\nSCALARS v int\nLOOKUP_TABLE default\n"
    (tmp_path / "a.vtk").write_text(text + "\n".join(map(str, VOXELS.ravel())), newline="\r\n")
    volume = load_volume(tmp_path / "a.vtk")
    np.testing.assert_array_equal(volume.voxels, VOXELS)
    assert volume.spacing.tolist() == [1, 1, 2]
    (tmp_path / "a.vtk").write_text(text.replace("STRUCTURED_POINTS", "POLYDATA"))
    with pytest.raises(EdgesmithError, match="Resample To Image"):
        load_volume(tmp_path / "a.vtk")


def test_blocks_that_claim_more_than_the_grid_holds(tmp_path):
    path = write(tmp_path / "a.vti", image_of(), encode_appended_data=False, header_type=32)
    path.write_bytes(
        re.sub(rb"(?s)\x01\0\0\0\0\x80\0\0....", b"\1\0\0\0\0\0\0\xf0\0\0\0\0", path.read_bytes())
    )
    with pytest.raises(EdgesmithError, match="unpacks to more"):
        load_volume(path)
