import ctypes

import laspy
import numpy as np
import pyproj
import pytest
from edgesmith.common.errors import EdgesmithError
from edgesmith.site_scan.clouds.files import open_cloud, read_cloud, write_chunks, write_cloud
from edgesmith.site_scan.clouds.source import Destination
from edgesmith.site_scan.segmentation.training_data import SceneReader
from laspy.vlrs import known
from laspy.vlrs.vlrlist import VLRList

POINTS = np.arange(12.0).reshape(4, 3)
US_FOOT = 1200 / 3937


def scan(point_format, records=()):
    data = laspy.create(point_format=point_format, file_version="1.4")
    data.header.vlrs.extend(records)
    data.x, data.y, data.z = POINTS.T
    return data


def geo_keys(values):
    keys, doubles = known.GeoKeyDirectoryVlr(), known.GeoDoubleParamsVlr()
    doubles.doubles = [ctypes.c_double(value) for value in values.values() if isinstance(value, float)]
    keys.geo_keys = [
        known.GeoKeyEntryStruct(key, *((34736, 1, 0) if isinstance(value, float) else (0, 1, value)))
        for key, value in values.items()
    ]
    keys.geo_keys_header.number_of_keys = len(values)
    return [keys, doubles]


def copied(path):
    source = open_cloud(path)
    chunks = (chunk.adding({"mark": np.arange(4, dtype=np.uint8)}) for chunk in source.chunks())
    write_chunks(Destination(path.with_name("copy.las"), 4, source.crs, source.las_header), chunks)
    return laspy.read(path.with_name("copy.las"))


@pytest.mark.parametrize(
    ("keys", "horizontal", "vertical"),
    [
        ({3072: 26910, 4099: 9003}, 1, US_FOOT),
        ({3072: 26910, 4096: 6360}, 1, US_FOOT),
        ({3072: 2227, 4096: 5703}, US_FOOT, 1),
        ({3072: 2227, 4096: 5703, 4099: 9003}, US_FOOT, US_FOOT),
        ({1024: 1, 2048: 4269, 3072: 32767, 3076: 9002}, 0.3048, 0.3048),
        ({3072: 32767, 3076: 9096}, 0.9144, 0.9144),
        ({3072: 32767, 3076: 32767, 3077: 0.5}, 0.5, 0.5),
    ],
)
def test_units_from_geotiff_keys(tmp_path, keys, horizontal, vertical):
    scan(1, geo_keys(keys)).write(tmp_path / "a.las")
    np.testing.assert_allclose(read_cloud(tmp_path / "a.las").unit, [horizontal, horizontal, vertical])


def test_wkt_in_an_extended_record_outranks_stale_keys_and_is_kept(tmp_path):
    data = scan(6, geo_keys({3076: 9002}))
    data.header.global_encoding.wkt = True
    data.evlrs = VLRList([known.WktCoordinateSystemVlr(pyproj.CRS("EPSG:26910+6360").to_wkt("WKT1_GDAL"))])
    data.write(tmp_path / "a.las")
    np.testing.assert_allclose(read_cloud(tmp_path / "a.las").unit, [1, 1, US_FOOT])
    assert copied(tmp_path / "a.las").evlrs[0].string == data.evlrs[0].string


@pytest.mark.parametrize("crs", ["EPSG:2154", pyproj.CRS(2154).to_wkt()])
def test_the_coordinate_system_is_written_as_the_first_version_of_wkt(tmp_path, crs):
    write_cloud(tmp_path / "a.las", POINTS, crs=crs)
    assert laspy.read(tmp_path / "a.las").header.vlrs[0].string.startswith("PROJCS[")


@pytest.mark.parametrize(("kind", "white"), [("u1", 255), ("u2", 255), ("f8", 255), ("f4", 1), ("u2", 65535)])
def test_colours_are_written_in_16_bits(tmp_path, kind, white):
    values = (np.array([0, 0.2, 0.4, 1]) * white).astype(kind)
    write_cloud(tmp_path / "a.las", POINTS, dict.fromkeys(("red", "green", "blue"), values))
    assert laspy.read(tmp_path / "a.las").green.tolist() == [0, 13107, 26214, 65535]


@pytest.mark.parametrize("point_format", [1, 6])
def test_flags_are_no_part_of_a_class_and_withheld_points_are_passed_over(tmp_path, point_format):
    data = scan(point_format)
    data.classification, data.synthetic, data.withheld = [2, 6, 12, 9], [1, 0, 0, 0], [0, 0, 0, 1]
    data.write(tmp_path / "a.las")
    reader = SceneReader(units="m")
    assert reader.scenes([tmp_path / "a.las"])[0].load().labels.tolist() == [0, 1, -1]
    assert reader.names == ["ground", "building"]


@pytest.mark.parametrize("count", [1, 3, 5])
def test_extra_bytes_that_no_record_describes_are_kept(tmp_path, count):
    data = scan(6)
    data.add_extra_dims([laspy.ExtraBytesParams(f"byte{n}", "u1") for n in range(count)])
    data.byte0 = [9, 8, 7, 6]
    data.write(tmp_path / "a.las")
    (tmp_path / "a.las").write_bytes((tmp_path / "a.las").read_bytes().replace(b"LASF_Spec", b"SOME_Spec"))
    copy = copied(tmp_path / "a.las")
    assert copy.points.array.view("u1").reshape(4, -1)[:, [30, -1]].T.tolist() == [[9, 8, 7, 6], [0, 1, 2, 3]]
    assert copy.mark.tolist() == [0, 1, 2, 3]


def test_waveforms_are_not_lost_in_a_copy(tmp_path):
    data = scan(9)
    data.header.global_encoding.waveform_data_packets_internal = True
    data.write(tmp_path / "a.las")
    with pytest.raises(EdgesmithError, match="waveforms"):
        copied(tmp_path / "a.las")
