import json
from datetime import date
from types import SimpleNamespace

import pytest
from edgesmith.site_scan.progress.evidence.verdicts import Verdict
from edgesmith.site_scan.progress.previous import last_seen, read_earlier
from edgesmith.site_scan.progress.quantities import Quantity, Work, counted, quantity_of
from edgesmith.site_scan.progress.schedule.tasks import Task
from edgesmith.site_scan.progress.tracking import _row

WALLS = Task("1", "Walls", date(2026, 3, 1), date(2026, 3, 10))


@pytest.mark.parametrize(("day", "planned"), [(1, 0), (6, 15), (11, 30), (20, 30)])
def test_the_plan_runs_evenly_through_a_task_and_leaves_out_what_has_none(day, planned):
    works = [*(Work(guid, "IfcWall", 10, WALLS) for guid in "abc"), Work("d", "IfcSlab", 99, None)]
    complete = {"a": 1.0, "b": 0.25, "c": None, "d": 1.0}
    assert quantity_of(counted(works), complete, date(2026, 3, day)) == Quantity(30, planned, 12.5, 10)


def test_of_several_earlier_results_the_latest_sight_counts(tmp_path):
    weeks = {
        "2026-03-09": [
            {"guid": "a", "status": "unseen"},
            {"guid": "b", "status": "partial", "complete": 0.6},
        ],
        "2026-03-02": [{"guid": "a", "status": "built"}, {"guid": "b", "status": "missing"}],
    }
    for day, elements in weeks.items():
        (tmp_path / day).write_text(json.dumps({"version": 1, "date": day, "elements": elements}), "utf-8")
    earlier = read_earlier([tmp_path / day for day in weeks], {"a", "b"}, date(2026, 4, 1))
    assert last_seen(earlier) == {"a": 1.0, "b": 0.6}


def test_an_earlier_verdict_does_not_hide_why_a_wall_is_missing():
    wall = SimpleNamespace(guid="a", name="Wall", kinds=["IfcWall"], storey="", file="", parts=())
    shuttered = Verdict("missing", 0.0, note="in formwork")
    row = _row(wall, Work("a", "IfcWall", 10, WALLS), shuttered, 1.0, date(2026, 4, 1), 0.05)
    assert row.note == "in formwork; was built earlier"
