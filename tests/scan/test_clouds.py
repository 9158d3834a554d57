import laspy
import numpy as np
import pye57
import pyproj
import pytest
from edgesmith.common.errors import EdgesmithError
from edgesmith.site_scan.clouds.files import read_cloud, write_cloud
from pye57 import libe57

SURVEY = np.array([770512.3456, 6277534.5678, 31.25])
POINTS = SURVEY + np.random.default_rng(0).uniform(0, 20, (300, 3)).round(4)
ROWS = [[1.5, 2.25, 3.0], [4.0, -5.5, 6.125], [7.0, 8.0, 9.5]]


@pytest.mark.parametrize("suffix", [".las", ".laz", ".ply", ".pcd", ".xyz", ".csv", ".PLY"])
def test_survey_coordinates_and_fields_survive(tmp_path, suffix):
    path = tmp_path / f"nuage é{suffix}"
    fields = {
        "intensity": np.arange(300, dtype=np.uint16),
        "range": np.linspace(-1, 1, 300, dtype=np.float32),
    }
    write_cloud(path, POINTS, fields, pyproj.CRS(2154).to_wkt())
    cloud = read_cloud(path)
    np.testing.assert_allclose(cloud.points, POINTS, rtol=0, atol=1e-8)
    for name, values in fields.items():
        np.testing.assert_allclose(cloud.fields[name], values, atol=1e-8)
    if suffix not in (".xyz", ".csv"):
        assert pyproj.CRS(cloud.crs).to_epsg() == 2154


@pytest.mark.parametrize("suffix", [".ply", ".pcd"])
def test_open3d_reads_what_is_written(tmp_path, suffix):
    import open3d

    path = tmp_path / f"cloud{suffix}"
    colours = np.random.default_rng(1).integers(0, 256, (300, 3), np.uint8)
    write_cloud(path, POINTS, dict(zip(("red", "green", "blue"), colours.T, strict=True)), legend=["a"])
    theirs = open3d.t.io.read_point_cloud(str(path)).point
    np.testing.assert_array_equal(theirs.positions.numpy(), POINTS)
    np.testing.assert_array_equal(theirs.colors.numpy(), colours)


@pytest.mark.parametrize(
    ("suffix", "options"),
    [
        (".pcd", {"compressed": True}),
        (".pcd", {"write_ascii": True}),
        (".pcd", {}),
        (".ply", {"write_ascii": True}),
    ],
)
def test_reads_what_open3d_writes(tmp_path, suffix, options):
    import open3d

    points, path = (POINTS - SURVEY).round(1), tmp_path / f"cloud{suffix}"
    theirs = open3d.geometry.PointCloud(open3d.utility.Vector3dVector(points))
    open3d.io.write_point_cloud(str(path), theirs.paint_uniform_color((1, 0.2, 0)), **options)
    cloud = read_cloud(path)
    np.testing.assert_allclose(cloud.points, points, atol=1e-5)
    assert [cloud.fields[name][7] for name in ("red", "green", "blue")] == [255, 51, 0]


def test_e57_scans_are_posed_and_give_their_stations(tmp_path):
    path, local = tmp_path / "two.e57", np.array(ROWS)
    columns = {f"cartesian{axis}": local[:, index].copy() for index, axis in enumerate("XYZ")}
    with pye57.E57(str(path), "w") as file:
        file.write_scan_raw(columns, rotation=np.array([1.0, 0, 0, 0]), translation=SURVEY)
        no_return = {"cartesianInvalidState": np.array([0, 2, 0], np.int8)}
        quarter_turn = np.array([0.5**0.5, 0, 0, 0.5**0.5])
        file.write_scan_raw(columns | no_return, rotation=quarter_turn, translation=SURVEY + 10)
    cloud = read_cloud(path)
    turned = local[[0, 2]][:, [1, 0, 2]] * (-1, 1, 1)
    np.testing.assert_allclose(cloud.points, np.vstack([local, turned + 10]) + SURVEY, rtol=0, atol=1e-6)
    np.testing.assert_array_equal(cloud.stations, [SURVEY, SURVEY + 10])
    assert (cloud.fields["station"].tolist(), cloud.count, cloud.invalid) == ([0, 0, 0, 1, 1], 6, 1)


@pytest.mark.parametrize(
    "text",
    [
        "1.5 2.25 3\n4 -5.5 6.125\n7 8 9.5\n",
        "\ufeffX,Y,Z\r\n1.5,2.25,3\r\n\r\n4,-5.5,6.125\r\n7,8,9.5",
        "Site survey\nx;y;z\n1,5;2,25;3\n4;-5,5;6,125\n7;8;9,5\n",
        "2\n1.5 2.25 3 -20\n4 -5.5 6.125 -21\n1\n7 8 9.5 -22\n",
        "//Z,id,X,Y\n3,1,1.5,2.25\n6.125,2,4,-5.5\n9.5,3,7,8\n",
        "N\tE\tElevation\n2.25\t1.5\t3\n-5.5\t4\t6.125\n8\t7\t9.5\n",
        "Id,Pos_X,Pos_Y,Pos_Z\n1,1.5,2.25,3\n2,4,-5.5,6.125\n3,7,8,9.5\n",
        "1.500, 2.250, 3.000\n4.000, -5.500, 6.125\n7.000, 8.000, 9.500\n",
        "X (mm),Y (mm),Z (mm)\n1500,2250,3000\n4000,-5500,6125\n7000,8000,9500\n",
        "Name,X,Y,Z,Code\nP1,1.5,2.25,3,kerb\nP2,4,-5.5,6.125,\nP3,7,8,9.5,top of wall\n",
        "x;y;z;note\n1,5;2,25;3;a\n4;-5,5;6,125;b\n7;8;9,5;c\n",
        "1.5 2.25 3\nnan nan nan\n4 -5.5 6.125\n7 8 9.5\n",
    ],
)
def test_text_as_people_save_it(tmp_path, text):
    path = tmp_path / "cloud.xyz"
    path.write_bytes(text.encode())
    np.testing.assert_allclose(read_cloud(path).points, ROWS)


def test_feet_come_from_the_coordinate_system(tmp_path):
    write_cloud(tmp_path / "feet.las", POINTS, crs=pyproj.CRS(2992).to_wkt())
    np.testing.assert_allclose(read_cloud(tmp_path / "feet.las").points, POINTS * 0.3048, rtol=0, atol=1e-6)


def test_millimetres_are_refused_until_stated(tmp_path):
    write_cloud(tmp_path / "mm.ply", (POINTS - SURVEY) * 1000)
    with pytest.raises(EdgesmithError, match="millimetres"):
        read_cloud(tmp_path / "mm.ply")
    np.testing.assert_allclose(read_cloud(tmp_path / "mm.ply", "mm").points, POINTS - SURVEY)


def test_degrees_are_refused(tmp_path):
    write_cloud(tmp_path / "degrees.ply", np.array(ROWS), crs=pyproj.CRS(4326).to_wkt())
    with pytest.raises(EdgesmithError, match="Reproject"):
        read_cloud(tmp_path / "degrees.ply")


@pytest.mark.parametrize(
    ("points", "cause"), [(np.empty((0, 3)), "no points"), (np.full((4, 3), np.nan), "NaN")]
)
def test_a_cloud_without_points_is_refused(tmp_path, points, cause):
    write_cloud(tmp_path / "none.pcd", points)
    with pytest.raises(EdgesmithError, match=cause):
        read_cloud(tmp_path / "none.pcd")


@pytest.mark.parametrize("suffix", [".las", ".laz", ".ply", ".pcd"])
def test_damaged_files_are_read_or_refused(tmp_path, suffix):
    path, rng = tmp_path / f"cloud{suffix}", np.random.default_rng(2)
    write_cloud(path, POINTS)
    whole = path.read_bytes()
    for length in (0, 3, 60, len(whole) // 2):
        path.write_bytes(whole[:length])
        with pytest.raises(EdgesmithError):
            read_cloud(path)
    for _ in range(25):
        damaged = bytearray(whole)
        damaged[rng.integers(min(len(whole), 375))] = rng.integers(256)
        path.write_bytes(damaged)
        try:
            assert np.isfinite(read_cloud(path, "m").points).all()
        except EdgesmithError as error:
            assert path.name in str(error)


def test_thinning_keeps_one_measured_point_a_voxel(tmp_path):
    write_cloud(tmp_path / "cloud.ply", POINTS, {"number": np.arange(300, dtype=np.int32)})
    cloud = read_cloud(tmp_path / "cloud.ply", voxel=10)
    assert len(cloud.points) == len(np.unique(POINTS // 10, axis=0))
    np.testing.assert_array_equal(cloud.points, POINTS[cloud.fields["number"]])


def test_real_files(real_data):
    folder = real_data / "pointclouds"
    counts = {"room_scan1.pcd": 112586, "bunnyInt32.e57": 30571, "source.ply": 69792, "autzen.pts": 10}
    assert {name: len(read_cloud(folder / name).points) for name in counts} == counts
    feet = laspy.read(folder / "autzen_trim.laz").xyz
    np.testing.assert_allclose(read_cloud(folder / "autzen_trim.laz").points, feet * 0.3048)


@pytest.mark.parametrize(
    "numbers", [np.arange(300), np.arange(300) * 3 // 2 + 101, np.arange(300)[::-1] % 120, [4, 9, 1000]]
)
def test_point_numbers_are_not_taken_for_x(tmp_path, numbers):
    np.savetxt(tmp_path / "survey.txt", np.column_stack([numbers, POINTS[: len(numbers)]]), "%.4f")
    with pytest.raises(EdgesmithError, match="numbers its points"):
        read_cloud(tmp_path / "survey.txt")


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_grid_in_whole_metres_is_not_taken_for_point_numbers(tmp_path, order):
    x, y = (axis.ravel(order) for axis in np.meshgrid(np.arange(40.0), np.arange(30) + 0.5))
    np.savetxt(tmp_path / "grid.txt", np.column_stack([x, y, np.sin(x), x * 0 + 7]), "%.3f")
    np.testing.assert_array_equal(read_cloud(tmp_path / "grid.txt").points[:, 0], x)


@pytest.mark.parametrize(
    ("header", "spans", "units"),
    [
        ("Longitude,Latitude,Altitude", (1, 1, 1), None),
        ("lat (deg),lon (deg),h", (1, 1, 1), "m"),
        ("", (4e-4, 3e-4, 8), None),
        ("x,y,z", (4e-4, 3e-4, 8), "ft"),
        ("", (0.5, 0.5, 40), None),
        ("", (4e-4, 3e-4, 0), None),
    ],
)
def test_degrees_without_a_coordinate_system_are_refused(tmp_path, header, spans, units):
    points = np.random.default_rng(0).random((200, 3)) * spans + (4.9, 52.37, 0)
    np.savetxt(tmp_path / "a.csv", points, "%.8f", ",", header=header, comments="")
    with pytest.raises(EdgesmithError, match=r"degrees.*Reproject"):
        read_cloud(tmp_path / "a.csv", units)


@pytest.mark.parametrize("unit", ["feet", "usft", "US ft"])
def test_feet_in_a_header(tmp_path, unit):
    (tmp_path / "a.csv").write_bytes(f"Id,X [{unit}],Y [{unit}],Z [{unit}]\n7,10,20,30\n".encode())
    np.testing.assert_allclose(read_cloud(tmp_path / "a.csv").points, [[3.048, 6.096, 9.144]], atol=1e-4)


def test_e57_colours_that_are_fractions_are_kept(tmp_path):
    values = np.array([0.25, 0.5, 1.0])
    with pye57.E57(str(tmp_path / "a.e57"), "w") as file:
        image, buffers = file.image_file, libe57.VectorSourceDestBuffer()
        scan, prototype = libe57.StructureNode(image), libe57.StructureNode(image)
        for name in ("cartesianX", "cartesianY", "cartesianZ", "colorRed"):
            prototype.set(name, libe57.FloatNode(image, 0.0))
            buffers.append(libe57.SourceDestBuffer(image, name, values, 3, True, True))
        points = libe57.CompressedVectorNode(image, prototype, libe57.VectorNode(image, True))
        scan.set("points", points)
        file.data3d.append(scan)
        writer = points.writer(buffers)
        writer.write(3)
        writer.close()
    np.testing.assert_array_equal(read_cloud(tmp_path / "a.e57").fields["red"], values)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x,y,z\n1,2,3\n#DIV/0!,5,6\n7,8,9\n", "line 3"),
        ("x,y,z,intensity\n1,2,,9\n4,5,,9\n", "no column of numbers called z"),
        ("time,x,y,depth\n0.1,1,2,3\n", "no column of numbers called z"),
        ("Nr;Rechts;Hoch;Z\n17;1;2;3\n", "numbers its points"),
    ],
)
def test_text_that_would_be_misread_is_refused(tmp_path, text, cause):
    (tmp_path / "a.csv").write_bytes(text.encode())
    with pytest.raises(EdgesmithError, match=cause):
        read_cloud(tmp_path / "a.csv")
