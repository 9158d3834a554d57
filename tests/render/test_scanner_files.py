"""DICOM, TIFF, VTK's files, 4-D NIfTI and raw voxels."""

import gzip
import re
import shutil

import nibabel
import numpy as np
import pydicom
import pytest
import tifffile
from edgesmith.common.errors import EdgesmithError
from edgesmith.edge_render.volume_files import is_volume, load_volume
from PIL import Image
from vtkmodules import vtkCommonDataModel, vtkIOLegacy, vtkIOXML
from vtkmodules.util.numpy_support import numpy_to_vtk

VOXELS = np.arange(5 * 6 * 8, dtype=np.uint16).reshape(5, 6, 8)


def dicom(pixels, series=1, **tags):
    file = pydicom.Dataset()
    file.SOPClassUID, file.SeriesInstanceUID, file.SeriesNumber = (
        pydicom.uid.CTImageStorage,
        f"1.2.{series}",
        series,
    )
    file.set_pixel_data(pixels, "MONOCHROME2", 16)
    file.update(tags)
    return file


def write_series(folder, positions, series=1, voxels=VOXELS, packing=None, **tags):
    """Neither the files' names nor their numbers are in the slices' order."""
    folder.mkdir(exist_ok=True)
    tags = {"ImageOrientationPatient": [1, 0, 0, 0, 1, 0], "PixelSpacing": [0.5, 0.25]} | tags
    for index, position in enumerate(positions):
        file = dicom(
            voxels[index], series, ImagePositionPatient=list(position), InstanceNumber=index * 3 % 5, **tags
        )
        if packing:
            file.compress(packing)
        file.save_as(
            folder / f"IM{series}{tags.get('AcquisitionNumber', '')}.{index * 2 % 5}",
            enforce_file_format=True,
        )
    return folder


def along_z(*heights):
    return [(10, 20, height) for height in heights]


@pytest.mark.parametrize("packing", [None, pydicom.uid.RLELossless])
def test_a_series_is_sorted_by_position_and_rescaled(tmp_path, packing):
    folder = write_series(
        tmp_path / "ct", along_z(8, 6, 4, 2, 0), packing=packing, RescaleSlope=2, RescaleIntercept=-1024
    )
    write_series(folder, along_z(0), series=2)
    (folder / "README.txt").write_text("not a slice")
    for path in (folder, shutil.make_archive(tmp_path / "ct", "zip", folder), folder / "IM1.3"):
        volume = load_volume(path)
        np.testing.assert_array_equal(volume.voxels, VOXELS[::-1] * 2.0 - 1024)
        assert volume.voxels.dtype == np.int16
        np.testing.assert_allclose(volume.affine[:3], [[0.25, 0, 0, 10], [0, 0.5, 0, 20], [0, 0, 2, 0]])
    assert is_volume(folder) and is_volume(folder / "IM1.3")


def test_a_tilted_gantry_puts_each_pixel_where_its_header_does(tmp_path):
    down = [0, 0.96, -0.28]
    volume = load_volume(
        write_series(tmp_path, along_z(0, 2, 4, 6, 8), ImageOrientationPatient=[1, 0, 0, *down])
    )
    np.testing.assert_allclose((volume.affine @ [4, 2, 3, 1])[:3], np.add([11, 20, 6], down))


def test_uneven_slices_are_interpolated_or_refused(tmp_path):
    heights = np.array([0, 1, 2, 5, 8])
    volume = load_volume(
        write_series(
            tmp_path / "a",
            along_z(*heights.tolist()),
            voxels=VOXELS[:1] + 10 * heights[:, None, None].astype("u2"),
        )
    )
    assert volume.spacing[2] == 1 and volume.voxels[:, 0, 0].tolist() == list(range(0, 90, 10))
    with pytest.raises(EdgesmithError, match="gap of 97 mm"):
        load_volume(write_series(tmp_path / "b", along_z(0, 1, 2, 3, 100)))
    with pytest.raises(EdgesmithError, match="not in line"):
        load_volume(write_series(tmp_path / "c", [(0, 0, 0), (9, 0, 1), (0, 0, 2)]))


def test_several_series_and_time_steps(tmp_path):
    write_series(tmp_path, along_z(0, 1, 2, 3, 4), SeriesDescription="Bone")
    for step in (1, 2):
        write_series(tmp_path, along_z(0, 1, 2, 3, 4), 7, VOXELS + step, AcquisitionNumber=step)
    with pytest.raises(EdgesmithError, match=r"1 Bone \(5 slices\); 7 \(10 slices\).*--dataset"):
        load_volume(tmp_path)
    assert load_volume(tmp_path, dataset="bone").range[0] == 0
    assert [load_volume(tmp_path, dataset="7", frame=frame).range[0] for frame in (None, 1)] == [1, 2]


def test_many_slices_in_one_dicom_file(tmp_path):
    def group(**sequences):
        result = pydicom.Dataset()
        for name, tags in sequences.items():
            setattr(result, name, [pydicom.Dataset()])
            getattr(result, name)[0].update(tags)
        return result

    shared = group(
        PixelMeasuresSequence={"PixelSpacing": [2, 1]}, PixelValueTransformationSequence={"RescaleSlope": 0.5}
    )
    each = [group(PlanePositionSequence={"ImagePositionPatient": [0, 0, -3 * z]}) for z in range(5)]
    file = dicom(VOXELS, SharedFunctionalGroupsSequence=[shared], PerFrameFunctionalGroupsSequence=each)
    file.save_as(tmp_path / "mr.dcm", enforce_file_format=True)
    volume = load_volume(tmp_path / "mr.dcm")
    np.testing.assert_array_equal(volume.voxels, VOXELS[::-1] / 2)
    assert volume.spacing.tolist() == [1, 2, 3]


def test_tiff_stacks(tmp_path):
    pages = [Image.fromarray(plane) for plane in VOXELS]
    pages[0].save(tmp_path / "pillow.tif", save_all=True, append_images=pages[1:], compression="tiff_lzw")
    (tmp_path / "slices").mkdir()
    for index, plane in enumerate(VOXELS):
        tifffile.imwrite(tmp_path / "appended.tif", plane, append=True)
        pages[index].save(tmp_path / "slices" / f"z{index + 8}.TIF")
    for name in ("pillow.tif", "appended.tif", "slices"):
        np.testing.assert_array_equal(load_volume(tmp_path / name).voxels, VOXELS)

    channels = np.stack([VOXELS * 0, VOXELS], axis=1)
    facts = {"axes": "ZCYX", "spacing": 3, "unit": "um"}
    tifffile.imwrite(tmp_path / "fiji.tif", channels, imagej=True, resolution=(2, 4), metadata=facts)
    volume = load_volume(tmp_path / "fiji.tif", frame=1)
    np.testing.assert_array_equal(volume.voxels, VOXELS)
    assert volume.spacing.tolist() == [0.5, 0.25, 3]
    pages[0].convert("RGB").save(tmp_path / "photo.tif")
    with pytest.raises(EdgesmithError, match="not a volume"):
        load_volume(tmp_path / "photo.tif")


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


def test_one_frame_of_a_nifti(tmp_path):
    frames = np.stack([VOXELS.T + step for step in range(3)], axis=-1)
    nibabel.save(nibabel.Nifti1Image(frames, np.eye(4)), tmp_path / "bold.nii.gz")
    for frame in (None, 2):
        np.testing.assert_array_equal(
            load_volume(tmp_path / "bold.nii.gz", frame=frame).voxels, VOXELS + (frame or 0)
        )
    with pytest.raises(EdgesmithError, match="--frame 0 to 2"):
        load_volume(tmp_path / "bold.nii.gz", frame=3)


def test_raw_voxels(tmp_path):
    VOXELS.astype(">u2").tofile(tmp_path / "scan.bin")
    VOXELS.astype("<f4").tofile(tmp_path / "scan_8x6x5_float32.raw")
    np.testing.assert_array_equal(
        load_volume(tmp_path / "scan.bin", shape=(8, 6, 5), dtype=">uint16").voxels, VOXELS
    )
    np.testing.assert_array_equal(load_volume(tmp_path / "scan_8x6x5_float32.raw").voxels, VOXELS)
    for options, message in (
        ({}, "--shape"),
        ({"shape": (8, 6, 5)}, "2 bytes a voxel"),
        ({"shape": (8, 6, 4)}, "take 192"),
    ):
        with pytest.raises(EdgesmithError, match=message):
            load_volume(tmp_path / "scan.bin", **options)


def test_voxels_that_unpack_to_more_than_the_header_states(tmp_path):
    header = b"NRRD0004\ntype: uchar\ndimension: 3\nsizes: 16 16 16\nencoding: gzip\n\n"
    (tmp_path / "a.nrrd").write_bytes(header + gzip.compress(bytes(2**22), 1))
    path = write_vtk(tmp_path / "a.vti", encode_appended_data=False, header_type=32)
    path.write_bytes(
        re.sub(rb"(\s_\x01\0\0\0)....", lambda found: found[1] + b"\0\0\0\xf0", path.read_bytes())
    )
    for name in ("a.nrrd", "a.vti"):
        with pytest.raises(EdgesmithError, match="unpacks to more"):
            load_volume(tmp_path / name)
