"""A real scan of a room, and a site that was simulated by other means than ours."""

from datetime import date

import numpy as np
import pytest
from edgesmith import check_progress
from edgesmith.site_scan.clouds.files import read_cloud, write_cloud
from edgesmith.site_scan.progress.geometry.poses import apply, pose


@pytest.fixture
def cases(real_data):
    folder = real_data.parent / "cases" / "site"
    if not folder.is_dir():
        pytest.skip("no site beside the checkout")
    return folder


@pytest.mark.parametrize("name", ["room_scan1.pcd", "room_scan2.pcd"])
def test_a_real_room_aligns_unasked_and_nothing_absent_is_built(real_data, cases, name):
    result = check_progress(real_data / "pointclouds" / name, cases / "room.ifc")
    statuses = {element.name: element.status for element in result.elements}
    assert result.units == "m"
    assert {statuses[name] for name in ("Floor", "Ceiling", "West", "North", "South")} == {"built"}
    assert {status for name, status in statuses.items() if "ABSENT" in name} <= {"missing", "unseen"}
    assert statuses["ABSENT lining"] == statuses["ABSENT partition"] == "missing"


def test_an_untidy_house(cases):
    result = check_progress(
        cases / "house_trouble.laz",
        cases / "house.ifc",
        stations=cases / "house_stations.txt",
        schedule=cases / "schedule.csv",
        mapping=cases / "mapping.csv",
        date=date(2026, 4, 20),
    )
    late = {element.name: element.complete for element in result.elements if element.late}
    shares = {"Upper west wall": 0.55, "Upper east wall": 0.3, "Garage north wall": 0, "Upper partition": 0}
    assert late == pytest.approx(shares, abs=0.05)
    off = {element.name: element.deviation for element in result.elements if (element.deviation or 0) > 0.01}
    metres = {"Upper north wall": 0.09, "Garage east wall": 0.08, "Porch column 1": 0.07, "Partition": 0.15}
    assert off == pytest.approx(metres, abs=0.005)


def test_a_real_room_in_feet_aligns_as_it_does_in_metres(real_data, cases, tmp_path):
    moved = pose(2.1, np.array([40.0, -17.0, 3.0]))
    points = read_cloud(real_data / "pointclouds" / "room_scan1.pcd").points
    write_cloud(tmp_path / "feet.ply", apply(moved, points) / 0.3048)
    result = check_progress(tmp_path / "feet.ply", cases / "room.ifc", model=None)
    assert result.units == "ft"
    # The room was modelled around the scan as it came, from a scanner at the origin.
    np.testing.assert_allclose(apply(result.transform, moved[:3, 3] / 0.3048), 0, atol=0.1)
    np.testing.assert_allclose(result.stations, [[0, 0, 0]], atol=0.3)
