"""DICOM, TIFF, 4-D NIfTI and raw voxels."""

import gzip
import shutil

import imagecodecs
import nibabel
import numpy as np
import pydicom
import pytest
import tifffile
from edgesmith.common.errors import EdgesmithError
from edgesmith.edge_render.volume_files import is_volume, load_volume
from PIL import Image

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


def test_a_bad_file_of_another_series_does_not_stop_a_named_one(tmp_path):
    write_series(tmp_path, along_z(0, 1, 2, 3, 4))
    dicom(VOXELS[0, :1], series=2).save_as(tmp_path / "line.dcm", enforce_file_format=True)
    np.testing.assert_array_equal(load_volume(tmp_path / "IM1.0").voxels, VOXELS)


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


def test_one_odd_gap_does_not_multiply_the_slices(tmp_path):
    heights = [0, 5, 10, 10.5, 15.5, 20.5, 25.5]
    for index, position in enumerate(along_z(*heights)):
        file = dicom(VOXELS[0], ImagePositionPatient=list(position))
        file.save_as(tmp_path / str(index), enforce_file_format=True)
    assert load_volume(tmp_path).size[2] == 6


def test_a_dose_is_scaled_and_spect_is_placed(tmp_path):
    detector = pydicom.Dataset()
    detector.update({"ImagePositionPatient": [1, 2, 3], "ImageOrientationPatient": [1, 0, 0, 0, 0, -1]})
    file = dicom(VOXELS, DetectorInformationSequence=[detector], SpacingBetweenSlices=4, DoseGridScaling=0.5)
    file.save_as(tmp_path / "a.dcm", enforce_file_format=True)
    volume = load_volume(tmp_path / "a.dcm")
    np.testing.assert_array_equal(volume.voxels, VOXELS / 2)
    np.testing.assert_allclose(volume.affine[:3], [[1, 0, 0, 1], [0, 0, 4, 2], [0, -1, 0, 3]])


@pytest.mark.parametrize(
    ("syntax", "encode"),
    [
        (pydicom.uid.JPEGLosslessSV1, lambda plane: imagecodecs.jpeg8_encode(plane, lossless=True)),
        (pydicom.uid.JPEGLSLossless, imagecodecs.jpegls_encode),
        (pydicom.uid.JPEG2000Lossless, lambda plane: imagecodecs.jpeg2k_encode(plane, codecformat="j2k")),
    ],
)
def test_a_jpeg_must_be_as_large_as_its_header_states(tmp_path, syntax, encode):
    def save(planes):
        file = dicom(VOXELS)
        file.file_meta.TransferSyntaxUID = syntax
        file.PixelData = pydicom.encaps.encapsulate([bytes(encode(plane)) for plane in planes])
        file.save_as(tmp_path / "a.dcm", enforce_file_format=True)
        return tmp_path / "a.dcm"

    np.testing.assert_array_equal(load_volume(save(VOXELS)).voxels, VOXELS)
    with pytest.raises(EdgesmithError, match="not of the size"):
        load_volume(save(np.tile(VOXELS, (1, 9, 9))))


def test_dicom_that_would_fill_the_memory_is_refused(tmp_path):
    dicom(VOXELS[0, :2, :2], NumberOfFrames=200_000).save_as(tmp_path / "a.dcm", enforce_file_format=True)
    with pytest.raises(EdgesmithError, match="200,000 frames"):
        load_volume(tmp_path)
    file = dicom(VOXELS)
    file.file_meta.TransferSyntaxUID = pydicom.uid.DeflatedExplicitVRLittleEndian
    file.save_as(tmp_path / "a.dcm", enforce_file_format=True)
    with pytest.raises(EdgesmithError, match="deflated"):
        load_volume(tmp_path)


def test_no_part_of_a_tiff_is_dropped_without_a_word(tmp_path, caplog):
    with tifffile.TiffWriter(tmp_path / "two.tif") as file:
        file.write(VOXELS)
        file.write(VOXELS + 1)
    with pytest.raises(EdgesmithError, match=r"0, 1.*--dataset"):
        load_volume(tmp_path / "two.tif")
    np.testing.assert_array_equal(load_volume(tmp_path / "two.tif", dataset="1").voxels, VOXELS + 1)

    path = tmp_path / "cut.tif"
    pages = [Image.fromarray(plane) for plane in VOXELS]
    pages[0].save(path, save_all=True, append_images=pages[1:], compression="tiff_lzw")
    with tifffile.TiffFile(path) as file:
        end = file.pages[3].dataoffsets[0] + 10
    path.write_bytes(path.read_bytes()[:end])
    with pytest.raises(EdgesmithError, match="slices are missing"):
        load_volume(path)
    assert not caplog.records


@pytest.mark.parametrize("count", [2, 5])
def test_a_frame_of_a_tiff_whose_axes_have_no_names(tmp_path, count):
    tifffile.imwrite(tmp_path / "a.tif", np.stack([VOXELS + step for step in range(count)]))
    np.testing.assert_array_equal(load_volume(tmp_path / "a.tif", frame=1).voxels, VOXELS + 1)


def test_the_spacing_of_tiffs(tmp_path):
    sizes = {"PhysicalSizeX": 100, "PhysicalSizeY": 100, "PhysicalSizeZ": 0.5}
    units = {"PhysicalSizeXUnit": "nm", "PhysicalSizeYUnit": "nm"}
    tifffile.imwrite(tmp_path / "a.ome.tif", VOXELS, metadata={"axes": "ZYX"} | sizes | units)
    np.testing.assert_allclose(load_volume(tmp_path / "a.ome.tif").spacing, [0.1, 0.1, 0.5])
    (folder := tmp_path / "slices").mkdir()
    for z, plane in enumerate(VOXELS):
        tifffile.imwrite(
            folder / f"{z}.tif", plane, imagej=True, resolution=(50, 50), metadata={"unit": "mm"}
        )
    np.testing.assert_allclose(load_volume(folder).spacing, 0.02)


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
    with pytest.raises(EdgesmithError, match="unpacks to more"):
        load_volume(tmp_path / "a.nrrd")
