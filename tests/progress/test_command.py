import csv
import json
import re
import shlex
import zipfile
from dataclasses import replace
from datetime import date
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pye57
import pytest
from edgesmith.common.errors import EdgesmithError
from edgesmith.site_scan.clouds.files import read_cloud
from edgesmith.site_scan.progress.example import write_example
from edgesmith.site_scan.progress.geometry.poses import apply
from edgesmith.site_scan.progress.previous import Earlier, read_previous
from edgesmith.site_scan.progress.simulation.authoring import guid_of
from edgesmith.site_scan.progress.survey.pose_files import read_stations
from edgesmith.site_scan.progress.survey.scans import read_scan
from edgesmith.site_scan.progress.tracking import check_progress

GUIDE = Path(__file__).parents[2] / "docs" / "guides" / "what-is-late.md"


@pytest.fixture(scope="module")
def guided(edgesmith, tmp_path_factory):
    """The folder in which the guide's commands have run, and what each printed."""
    folder = tmp_path_factory.mktemp("guide")
    text = GUIDE.read_text(encoding="utf-8").replace("\\\n", "")
    commands = re.findall(r"^\$ edgesmith (.*)$", text, re.MULTILINE)
    return folder, [edgesmith(*shlex.split(command), cwd=folder).stdout for command in commands]


def result_in(folder):
    return json.loads((folder / "result.json").read_bytes())


def test_the_example_reports_what_was_left_out_of_it(guided):
    folder, printed = guided
    elements = {element["name"]: element for element in result_in(folder / "site/report")["elements"]}
    late = {name: element["days_late"] for name, element in elements.items() if element["late"]}
    assert late == {"Garage north wall": 26, "Porch column 2": 24, "Upper east wall": 5, "Upper partition": 5}
    assert elements["Upper east wall"]["complete"] == pytest.approx(0.4, abs=0.05)
    assert (elements["Roof"]["status"], elements["Pad footing"]["status"]) == ("missing", "unseen")
    assert elements["Garage east wall"]["offset"] == pytest.approx(0.08, abs=0.005)
    assert [name for name in elements if elements[name]["within_tolerance"] is False] == ["Garage east wall"]
    assert result_in(folder / "site/report")["points"]["temporary"] > 1000
    for output in printed:
        assert re.search(r"On 2026.*", output)[0] in GUIDE.read_text(encoding="utf-8")


def test_the_coloured_cloud_is_in_the_frame_of_the_design(guided):
    cloud = read_cloud(guided[0] / "site/report/coloured.laz")
    displaced = cloud.points[cloud.fields["status"] == 2]
    np.testing.assert_allclose(np.median(displaced, axis=0)[0], 13, atol=0.15)


def test_the_late_and_the_displaced_are_bcf_topics(guided):
    def topics(folder):
        with zipfile.ZipFile(guided[0] / folder / "issues.bcf") as archive:
            files = {name: ElementTree.fromstring(archive.read(name)) for name in archive.namelist()}
        return {
            markup.findtext("Topic/Title"): (name, files[name.replace("markup.bcf", "viewpoint.bcfv")])
            for name, markup in files.items()
            if name.endswith("markup.bcf")
        }

    first, second = topics("site/report"), topics("week-18")
    assert len(first) == 5
    name, view = first["Out of tolerance: Garage east wall"]
    assert view.find("Components/Selection/Component").get("IfcGuid") == guid_of("Garage east wall")
    assert second["Out of tolerance: Garage east wall"][0] == name


def test_a_later_and_poorer_scan_with_hostile_names(guided, tmp_path):
    site = guided[0] / "site"
    earlier = result_in(site / "report")
    transform = np.array(earlier["transform"])
    np.savetxt(tmp_path / "transform.txt", transform)
    # Only the far corner of the garage is scanned, in millimetres, as text with decimal commas.
    points = read_cloud(site / "scan.laz").points
    points = 1000 * points[apply(transform, points)[:, 0] > 11][::3]
    rows = [";".join(f"{value:.1f}".replace(".", ",") for value in point) for point in points]
    (tmp_path / "scan.csv").write_text("\n".join(["X;Y;Z", *rows, "NaN;0;0"]), encoding="utf-8")
    design = (site / "house.ifc").read_text(encoding="utf-8").replace("'West wall'", "'=<script>x</script>'")
    (tmp_path / "house.ifc").write_text(design, encoding="utf-8")

    result = check_progress(
        tmp_path / "scan.csv",
        [tmp_path / "house.ifc"],
        schedule=site / "schedule.csv",
        mapping=site / "mapping.csv",
        date=date(2026, 4, 27),
        transform=tmp_path / "transform.txt",
        units="mm",
        previous=site / "report",
        model=None,
        output=tmp_path / "out",
    )
    elements = {element.guid: element for element in result.elements}
    west, footing = elements[guid_of("West wall")], elements[guid_of("Pad footing")]
    assert (west.status, west.note) == ("built", "seen earlier")
    assert (footing.status, footing.late) == ("unseen", False)
    assert result.points["invalid"] == 1
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert page.count("<script") == 1
    assert "&lt;script&gt;" in page
    assert all(source.startswith("data:") for source in re.findall(r'src="([^"]*)', page))
    with (tmp_path / "out/elements.csv").open(encoding="utf-8-sig") as file:
        assert "'=<script>x</script>" in [row["name"] for row in csv.DictReader(file)]
    assert read_previous(tmp_path / "out/elements.csv").complete[west.guid] == 1
    east = elements[guid_of("Upper east wall")]
    assert (east.status, east.note, east.late) == ("partial", "seen earlier", False)
    assert list(result.history) == [date(2026, 4, 20), date(2026, 4, 27)]
    assert result.history[date(2026, 4, 20)].actual == pytest.approx(
        earlier["history"][0]["actual"], abs=0.01
    )


def test_an_e57_file_brings_its_stations(guided, tmp_path):
    site = guided[0] / "site"
    transform = np.array(result_in(site / "report")["transform"])
    np.savetxt(tmp_path / "transform.txt", transform)
    station = np.loadtxt(site / "stations.txt")[0]
    offsets = read_cloud(site / "scan.laz").points[:30_000] - station
    with pye57.E57(str(tmp_path / "scan.e57"), mode="w") as file:
        columns = {f"cartesian{axis}": column.copy() for axis, column in zip("XYZ", offsets.T, strict=True)}
        file.write_scan_raw(columns, rotation=np.array([1.0, 0, 0, 0]), translation=station)
    result = check_progress(
        tmp_path / "scan.e57", [site / "house.ifc"], transform=tmp_path / "transform.txt", model=None
    )
    assert not result.stations_inferred
    np.testing.assert_allclose(result.stations, [apply(transform, station)], atol=1e-6)


def test_a_table_of_the_first_release_opens(tmp_path):
    rows = [
        "guid,name,type,storey,status,late,days_late,task,due,coverage,seen,offset,within_tolerance,note,file",
        "a,Wall,IfcWall,Ground floor,built,False,0,Masonry,2026-03-25,1.0,0.9,0.0,True,,house.ifc",
        "b,Footing,IfcFooting,Ground floor,unseen,False,0,,,,0.0,,,,house.ifc",
    ]
    (tmp_path / "elements.csv").write_text("\n".join(rows), encoding="utf-8-sig")
    assert read_previous(tmp_path / "elements.csv") == Earlier({"a": 1.0, "b": None}, None)


def test_the_first_layout_of_a_result_opens_and_a_newer_one_does_not(tmp_path):
    path = tmp_path / "result.json"
    path.write_bytes(b'{"version": 1, "date": "2026-04-20", "elements": [{"guid": "a", "status": "built"}]}')
    assert read_previous(path) == Earlier({"a": 1.0}, date(2026, 4, 20))
    path.write_bytes(b'{"version": 2}')
    with pytest.raises(EdgesmithError, match="newer edgesmith"):
        read_previous(path)


@pytest.mark.parametrize(
    ("text", "cause"),
    [("", "is empty"), ("nan nan nan\n" * 5, "all NaN"), ("1 2 3\n4 5 6\n", "too few points")],
)
def test_a_useless_scan_is_refused(example, tmp_path, text, cause):
    (tmp_path / "scan.xyz").write_text(text, encoding="utf-8")
    with pytest.raises(EdgesmithError, match=cause):
        check_progress(tmp_path / "scan.xyz", [example.design], output=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_schedule_that_matches_nothing_is_refused(example):
    with pytest.raises(EdgesmithError, match=r"None of the 9 tasks.*--mapping"):
        check_progress(example.scan, [example.design], schedule=example.schedule)


def test_no_input_is_overwritten(example, tmp_path):
    for name in ("result.json", "schedule.csv"):
        (tmp_path / name).write_bytes(b"mine")
    with pytest.raises(EdgesmithError, match="is an input"):
        check_progress(example.scan, [example.design], previous=tmp_path, output=tmp_path)
    with pytest.raises(EdgesmithError, match="would be replaced"):
        write_example(tmp_path)


def test_the_offset_of_a_merged_cloud_is_no_station(example):
    scan = read_scan(example.scan, None)
    for offset in (scan.sample.min(axis=0), np.median(scan.sample, axis=0), np.loadtxt(example.stations)[0]):
        assert replace(scan, source=replace(scan.source, stations=offset[None])).stations() is None


def test_an_exact_transform_does_not_take_millimetres_for_metres(example, tmp_path):
    points = read_cloud(example.scan).points[::50]
    np.savetxt(tmp_path / "scan.xyz", 1000 * (points - points[0]))
    np.savetxt(tmp_path / "transform.txt", np.eye(4))
    with pytest.raises(EdgesmithError, match="looks like millimetres"):
        check_progress(tmp_path / "scan.xyz", [example.design], transform=tmp_path / "transform.txt")


def test_stations_with_northing_first(tmp_path):
    (tmp_path / "stations.csv").write_bytes(b"Station,Northing,Easting,Height\nS1,20.5,10.5,1.5\n")
    assert read_stations(tmp_path / "stations.csv").tolist() == [[10.5, 20.5, 1.5]]
