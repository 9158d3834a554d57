import zlib

import h5py
import nibabel
import nrrd
import numpy as np
import pytest
from edgesmith.common.errors import EdgesmithError
from edgesmith.edge_render.volume import Volume
from edgesmith.edge_render.volume_files import is_volume, load_volume
from PIL import Image
from support.volumes import ball

VOXELS = np.arange(24).reshape(2, 3, 4)
AFFINE = np.array([[0, -2, 0, 10], [1, 0, 0, 20], [0, 0, 3, 30], [0, 0, 0, 1.0]])
META = (
    "NDims = 3\nDimSize = 4 3 2\nElementSpacing = 1 2 3\nTransformMatrix = 0 1 0 -1 0 0 0 0 1\n"
    "Offset = 10 20 30\nElementType = MET_SHORT\n"
)


def check(path, affine=AFFINE, **options):
    volume = load_volume(path, **options)
    np.testing.assert_array_equal(volume.voxels, VOXELS)
    np.testing.assert_allclose(volume.affine, affine)


@pytest.mark.parametrize("kind", ["u1", "i1", ">i2", "u2", "i4", "f4", ">f8"])
def test_nifti_and_nrrd(tmp_path, kind):
    nibabel.save(nibabel.Nifti1Image(VOXELS.T.astype(kind)[..., None], AFFINE), tmp_path / "v.nii.gz")
    check(tmp_path / "v.nii.gz")
    header = {"space directions": AFFINE[:3, :3].T, "space origin": AFFINE[:3, 3], "space": "RAS"}
    nrrd.write(str(tmp_path / "v.nrrd"), VOXELS.T.astype(kind), header)
    check(tmp_path / "v.nrrd")


def test_metaimage_detached_and_big_endian(tmp_path):
    (tmp_path / "v.MHD").write_text(META + "ElementByteOrderMSB = True\nElementDataFile = my v.raw\n")
    (tmp_path / "my v.raw").write_bytes(VOXELS.astype(">i2").tobytes())
    check(tmp_path / "v.MHD")


def test_metaimage_compressed_with_a_wrong_size(tmp_path):
    header = META + "CompressedData = True\nCompressedDataSize = 5\nElementDataFile = LOCAL\n"
    (tmp_path / "v.mha").write_bytes(header.encode() + zlib.compress(VOXELS.astype("<i2").tobytes()))
    check(tmp_path / "v.mha")


def test_dat_and_raw_files_of_the_wrong_length(tmp_path):
    path = tmp_path / "v.dat"
    path.write_bytes(
        b"ObjectFileName: v.raw\r\nResolution: 4 3 2\r\nSliceThickness: 1 2 3\r\nFormat: UCHAR\r\n"
    )
    (tmp_path / "v.raw").write_bytes(bytes(range(24)))
    assert is_volume(path)
    check(path, np.diag([1, 2, 3, 1]))
    for length in (23, 48):
        (tmp_path / "v.raw").write_bytes(bytes(length))
        with pytest.raises(EdgesmithError, match=f"take 24 bytes, but .* holds {length}"):
            load_volume(path)
    path.write_text("size time\n1 2\n")
    assert not is_volume(path)


@pytest.mark.parametrize(
    ("name", "header"),
    [
        ("v.mhd", 'DimSize = 4x3x2\nElementSpacing = 0,5 1 2 # mm\nElementType = "met_short"\n'
         'ElementByteOrderMSB = 1\nElementDataFile = "List é #2.raw"\n'),
        ("v.dat", "ObjectFileName: C:\\scans\\LIST É #2.RAW\nResolution: 4,3,2\nSliceThickness: 0.5, 1, 2\n"
         "Format: SHORT\nEndianess: BIG\n"),
        ("v.nhdr", "NRRD0004\r\nType: Short\r\nDimension: 3\r\nSizes: 4 3 2\r\nSpacings: 0.5 1 2\r\n"
         "Endian: BIG\r\nEncoding: RAW\r\nSizes:=large\r\nData File: .\\List é #2.raw\r\n"),
    ],
)  # fmt: skip
def test_headers_as_people_type_them(tmp_path, name, header):
    (tmp_path / name).write_bytes(header.encode("utf-8-sig"))
    with pytest.raises(EdgesmithError, match="which is missing"):
        load_volume(tmp_path / name)
    (tmp_path / "List é #2.raw").write_bytes(VOXELS.astype(">i2").tobytes())
    check(tmp_path / name, np.diag([0.5, 1, 2, 1]))


def test_arrays(tmp_path):
    np.save(tmp_path / "v.npy", np.asfortranarray(VOXELS))
    check(tmp_path / "v.npy", np.diag([1, 1, 2.5, 1]), spacing=(1, 1, 2.5))
    with h5py.File(tmp_path / "v.h5", "w") as file:
        file.create_dataset("scan/ct", data=VOXELS).attrs["element_size_um"] = 3, 2, 1
        file["mask"] = VOXELS > 3
    check(tmp_path / "v.h5", np.diag([1, 2, 3, 1]), dataset="scan/ct")
    with pytest.raises(EdgesmithError, match=r"mask, scan/ct.*--dataset"):
        load_volume(tmp_path / "v.h5")


@pytest.mark.parametrize(
    "suffix",
    [
        ".nii",
        ".nii.gz",
        ".nrrd",
        ".mhd",
        ".dat",
        ".npy",
        ".h5",
        ".raw",
        ".dcm",
        ".zip",
        ".vti",
        ".vtk",
        ".tif",
    ],
)
def test_junk_is_refused(tmp_path, suffix):
    (tmp_path / f"v{suffix}").write_bytes(b"junk" * 200)
    with pytest.raises(EdgesmithError):
        load_volume(tmp_path / f"v{suffix}")


@pytest.mark.parametrize(
    ("voxels", "message"),
    [
        (np.full((3, 3, 3), 7), "flat: every voxel is 7"),
        (np.full((3, 3, 3), np.nan), "no finite voxel"),
        (np.ones((3, 3)), "not a volume"),
        (np.ones((3, 3, 3, 3)), "one time step"),
        (VOXELS * 1j, "complex"),
    ],
)
def test_nothing_to_draw(voxels, message):
    with pytest.raises(EdgesmithError, match=message):
        Volume.from_array(voxels)


def test_a_huge_header_is_refused_before_reading(tmp_path):
    (tmp_path / "v.mha").write_text(META.replace("4 3 2", "9000 9000 9000") + "ElementDataFile = LOCAL\n")
    with pytest.raises(EdgesmithError, match="the limit"):
        load_volume(tmp_path / "v.mha")


def test_some_nan_becomes_background(capsys):
    volume = Volume.from_array(np.where(VOXELS == 5, np.nan, np.where(VOXELS == 6, np.inf, VOXELS)))
    assert volume.voxels.ravel()[4:8].tolist() == [4, 0, 23, 7]
    assert "2 NaN or infinite" in capsys.readouterr().err


def test_resampling_stays_in_place():
    volume = ball((20, 30, 40), (1, 1, 2))
    coarse = volume.resampled(20)
    assert coarse.size == (20, 15, 10)
    for ours, theirs in zip(coarse.bounding_sphere, volume.bounding_sphere, strict=True):
        np.testing.assert_allclose(ours, theirs)


@pytest.mark.parametrize("grid", [4, 33, 69, 150])
@pytest.mark.parametrize(("kind", "tolerance"), [("u1", 0.501), ("i2", 1e-4)])
def test_resampling_filters_as_pillow_does(grid, kind, tolerance):
    def resized(planes, width, height):
        images = [Image.fromarray(plane.astype("f4")) for plane in planes]
        return np.stack([image.resize((width, height), Image.Resampling.BILINEAR) for image in images])

    voxels = np.random.default_rng(0).integers(0, 256, (9, 70, 41)).astype(kind)
    voxels[:, 20:] = 255
    volume = Volume.from_array(voxels).resampled(grid)
    width, height, depth = volume.size
    expected = resized(resized(voxels, width, height).swapaxes(0, 1), width, depth).swapaxes(0, 1)
    np.testing.assert_allclose(volume.voxels, expected, atol=tolerance)
    assert (volume.voxels[:, -2:] == 255).all()


@pytest.mark.parametrize(
    ("name", "size", "spacing"),
    [
        ("fuel.nii.gz", (64, 33, 32), None),
        ("HeadMRVolume.mhd", (48, 62, 42), (4, 4, 4)),
        ("frogtissue.mhd", (500, 470, 136), (1, 1, 1.5)),
        ("nucleon.dat", (41, 41, 41), (1, 1, 1)),
        ("hydrogen.vti", (64, 64, 64), (1, 1, 1)),
        ("ironProt.vtk", (68, 68, 68), (1, 1, 1)),
        ("dicom_stack.zip", (512, 512, 3), None),
        ("nucleon.nrrd", (41, 41, 41), (1, 1, 1)),
    ],
)
def test_real_volumes(real_data, name, size, spacing):
    volume = load_volume(real_data / "volumes" / name)
    assert volume.size == size
    assert spacing is None or tuple(volume.spacing) == spacing
