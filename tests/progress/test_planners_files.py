from datetime import date, datetime

import openpyxl
import pytest
from edgesmith.common.errors import EdgesmithError
from edgesmith.site_scan.progress.schedule.planning import read_mapping
from edgesmith.site_scan.progress.schedule.reading import read_schedule

XER = """\
ERMHDR|19.12|2026-04-01|Project|admin|Planner|dbxDatabaseNoName|Project Management|EUR
%T|PROJECT
%F|proj_id|orig_proj_id
%R|1|
%R|2|1
%T|TASK
%F|proj_id|task_code|task_name|task_type|act_start_date|early_start_date|early_end_date|target_end_date
%R|1|A10|Béton 8"" slab|TT_Task|2026-03-02 08:00|2026-03-09 08:00|2026-03-11 17:00|2026-03-06 17:00
%R|1|A20|Site staff|TT_LOE||||2026-06-30 17:00
%R|2|A10|Béton 8"" slab|TT_Task||||2025-01-01 17:00
%E
""".replace("|", "\t")


def test_primavera_gives_the_dates_that_it_shows_and_not_its_baseline(tmp_path):
    (tmp_path / "plan.XER").write_text(XER, encoding="cp1252", newline="\r\n")
    slab, staff = read_schedule(tmp_path / "plan.XER")
    assert (slab.id, slab.name) == ("A10", 'Béton 8" slab')
    assert (slab.start, slab.finish) == (date(2026, 3, 2), date(2026, 3, 11))
    assert (staff.finish, staff.is_summary) == (date(2026, 6, 30), True)


def test_a_workbook_as_a_planner_keeps_it(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me", "Start with the second sheet"])
    sheet = book.create_sheet("Programme")
    for row in [
        ["Site programme, issue 4"],
        [],
        [None, "ID", "Task Name", "Start", "Finish"],
        [None, 1, 'Walls,\n"east"', datetime(2026, 3, 4, 8), date(2026, 4, 3), None, "x", "x"],
        [],
        [None, 2, "Roof", None, "24-Apr-26 A"],
    ]:
        sheet.append(row)
    book.save(tmp_path / "plan.xlsx")
    assert [
        (task.id, task.name, task.start, task.finish) for task in read_schedule(tmp_path / "plan.xlsx")
    ] == [
        ("1", 'Walls, "east"', date(2026, 3, 4), date(2026, 4, 3)),
        ("2", "Roof", None, date(2026, 4, 24)),
    ]


def test_a_mapping_may_be_a_workbook(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["task", "occurrence", "type"])
    book.active.append(["Masonry", 2, "Wall"])
    book.save(tmp_path / "mapping.xlsx")
    (rule,) = read_mapping(tmp_path / "mapping.xlsx")
    assert (rule.task, rule.occurrence, rule.selector.type) == ("Masonry", 2, "Wall")


def test_a_merged_cell_counts_for_each_of_its_rows(tmp_path):
    book = openpyxl.Workbook()
    for row in [
        ["task", "storey", "type"],
        [],
        ["Walls", "Ground", "Wall"],
        ["Slab", None, "Slab"],
        [],
        ["Roof", None, "Roof"],
    ]:
        book.active.append(row)
    for cells in ("A1:A2", "B3:B5"):
        book.active.merge_cells(cells)
    book.save(tmp_path / "mapping.xlsx")
    rules = read_mapping(tmp_path / "mapping.xlsx")
    assert [rule.selector.storey for rule in rules] == ["Ground", "Ground", ""]


def test_the_workbook_that_primavera_exports(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["task_code", "status_code", "task_name", "start_date", "end_date"])
    book.active.append(["Activity ID", "Activity Status", "Activity Name", "(*)Start", "(*)Finish"])
    book.active.append(["A10", "Completed", "Slab", datetime(2026, 3, 2, 8), datetime(2026, 3, 9, 17)])
    book.save(tmp_path / "plan.xlsx")
    (task,) = read_schedule(tmp_path / "plan.xlsx")
    assert (task.id, task.name, task.finish) == ("A10", "Slab", date(2026, 3, 9))


def test_a_very_long_cell_in_primavera(tmp_path):
    (tmp_path / "plan.xer").write_text(XER.replace("Site staff", "x" * 200_000), encoding="cp1252")
    assert len(read_schedule(tmp_path / "plan.xer")) == 2


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("plan.xer", XER[:-30], "cut short"),
        ("plan.xer", "Task,Finish\n", "not a Primavera"),
        ("plan.xlsx", "Task,Finish\n", "cannot be read as a workbook"),
        ("plan.xls", "", "Save it as .xlsx"),
    ],
)
def test_a_damaged_schedule_is_refused(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text, encoding="cp1252")
    with pytest.raises(EdgesmithError, match=cause):
        read_schedule(tmp_path / name)
