"""A small file that unpacks to far more than it states is refused, in little memory."""

import struct
import tarfile
import tracemalloc
import zipfile
import zlib

import h5py
import laspy
import numpy as np
import pytest
import tifffile
from edgesmith.common.data.arrays import ArrayFile
from edgesmith.common.data.files import list_members, read_members
from edgesmith.common.data.hdf5 import own_arrays
from edgesmith.common.errors import EdgesmithError
from edgesmith.common.pictures import read_picture
from edgesmith.edge_render.perf.predictor import load_predictor
from edgesmith.models.keras_file import read_keras_file
from edgesmith.models.pointnet.runtime import Network
from edgesmith.models.storage import read_metadata
from edgesmith.site_scan.clouds import las
from edgesmith.site_scan.progress.design.ifc_files import open_ifc

HIDDEN_BYTES = 2**25


def understated_zip(path, name):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(name, bytes(HIDDEN_BYTES))
        archive.getinfo(name).file_size = 100
        for other in {"config.json", "metadata.json"} - {name}:
            archive.writestr(other, "{}")


@pytest.mark.parametrize(
    ("name", "member", "read"),
    [
        ("a.npz", "x.npy", lambda path: ArrayFile(path, "test")),
        ("a.zip", "cat/1.png", lambda path: list(read_members(list_members(path, "test")))),
        ("a.ifczip", "a.ifc", open_ifc),
        ("a.keras", "config.json", read_keras_file),
        ("a.keras", "config.json", Network),
        ("a.keras", "metadata/labels", read_metadata),
        ("a.perf", "header", load_predictor),
    ],
)
def test_a_zip_that_understates_a_member(tmp_path, name, member, read):
    understated_zip(tmp_path / name, member)
    tracemalloc.start()
    try:
        with pytest.raises(EdgesmithError):
            read(tmp_path / name)
        assert tracemalloc.get_traced_memory()[1] < HIDDEN_BYTES / 4
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("method", [zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_other_ways_to_zip_are_read_whole(tmp_path, method):
    content = np.random.default_rng(0).bytes(5000) + bytes(5000)
    with zipfile.ZipFile(tmp_path / "a.zip", "w", method) as archive:
        archive.writestr("cat/1.png", content)
    assert list(read_members(list_members(tmp_path / "a.zip", "test"))) == [content]


@pytest.mark.parametrize(
    ("kind", "cause"), [(tarfile.XHDTYPE, "headers has"), (tarfile.REGTYPE, "unpacks to")]
)
def test_a_tar_is_refused_at_the_header(tmp_path, kind, cause):
    header = tarfile.TarInfo("cat/1.png")
    header.type, header.size = kind, 2**32
    (tmp_path / "a.tgz").write_bytes(zlib.compress(header.tobuf() + bytes(2**20), wbits=31))
    with pytest.raises(EdgesmithError, match=cause):
        list_members(tmp_path / "a.tgz", "test")


def test_hdf5_chunks(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        noise = np.random.default_rng(0).random((300, 300))
        file.create_dataset("honest/x", data=noise, chunks=(200, 300), compression=1, fletcher32=True)
        overfull = file.create_dataset("overfull/x", (2**18,), "u1", chunks=(2**18,), compression="gzip")
        overfull.id.write_direct_chunk((0,), zlib.compress(bytes(HIDDEN_BYTES), 1))
        file.create_dataset("roomy/x", (64,), "u1", chunks=(2**31,), maxshape=(None,), compression="gzip")
        assert list(own_arrays(file["honest"], tmp_path)) == ["x"]
        for group in ("overfull", "roomy"):
            with pytest.raises(EdgesmithError, match="more than its shape holds"):
                own_arrays(file[group], tmp_path)
    with h5py.File(tmp_path / "b.h5", "w") as file:
        file.create_dataset("x", (10, 2**32), "u1", compression="gzip")
    with pytest.raises(EdgesmithError, match="times its size"):
        ArrayFile(tmp_path / "b.h5", "test")


def test_every_large_hdf5_chunk_is_tried(tmp_path, monkeypatch):
    monkeypatch.setattr("edgesmith.common.data.hdf5.TRIAL_BYTES", 0)
    noise = np.random.default_rng(0).bytes(2**21)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        array = file.create_dataset("x", (2**22,), "u1", chunks=(2**21,), compression="gzip", shuffle=True)
        array.id.write_direct_chunk((0,), zlib.compress(noise, 1))
        array.id.write_direct_chunk((2**21,), zlib.compress(noise[: 2**20] + bytes(2**23), 1), filter_mask=1)
        with pytest.raises(EdgesmithError, match="more than its shape holds"):
            own_arrays(file, tmp_path)


def test_a_tiff_whose_tiles_dwarf_it(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((16, 16), "u1"), tile=(16, 16), compression="zlib")
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as file:
        for tag in ("TileWidth", "TileLength"):
            file.pages[0].tags[tag].overwrite(2**15)
    with pytest.raises(EdgesmithError, match="pixels"):
        read_picture(tmp_path / "a.tif")


def test_laz_sizes(tmp_path):
    cloud = laspy.create(point_format=0, file_version="1.2")
    cloud.x = cloud.y = cloud.z = np.arange(50.0)
    cloud.write(tmp_path / "a.laz")
    content = (tmp_path / "a.laz").read_bytes()
    (table,) = struct.unpack_from("<q", content, struct.unpack_from("<I", content, 96)[0])

    def points_with(place, number):
        (tmp_path / "b.laz").write_bytes(content[:place] + struct.pack("<I", number) + content[place + 4 :])
        return sum(len(chunk.xyz) for chunk in las.read(tmp_path / "b.laz").chunks())

    assert points_with(content.index(struct.pack("<I", 50_000), 227), 2**32 - 2) == 50  # the chunks' size
    with pytest.raises(ValueError, match="times its size"):
        points_with(107, 2**32 - 1)
    with pytest.raises(ValueError, match="table of chunks"):
        points_with(table + 4, 2**32 - 1)
