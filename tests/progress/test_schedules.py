from dataclasses import replace
from datetime import date

import ifcopenshell.guid
import pytest
from edgesmith.common.errors import EdgesmithError
from edgesmith.site_scan.progress.design.reading import read_design
from edgesmith.site_scan.progress.schedule.dates import parse_dates
from edgesmith.site_scan.progress.schedule.planning import join, read_mapping
from edgesmith.site_scan.progress.schedule.reading import read_schedule
from edgesmith.site_scan.progress.schedule.tasks import Selector, name_matches
from edgesmith.site_scan.progress.simulation.authoring import guid_of

PROJECT_XML = """<Project xmlns="http://schemas.microsoft.com/project"><Tasks>
<Task><ID>1</ID><Name>Shell</Name><Summary>1</Summary><Finish>2026-06-01T17:00:00</Finish></Task>
<Task><ID>2</ID><Name></Name><Finish>2026-01-01T08:00:00</Finish></Task>
<Task><ID>3</ID><Name>Walls</Name><Start>2026-03-02T08:00:00</Start><Finish>2026-03-13T17:00:00</Finish></Task>
</Tasks></Project>"""


@pytest.fixture
def saved(tmp_path):
    def save(name, text):
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return save


def due_dates(plan, design):
    return {e.name: str(plan.due[e.guid].finish) for e in design.elements if e.guid in plan.due}


@pytest.mark.parametrize(
    "texts",
    [
        ["2026-03-04"],
        ["2026/3/4 17:00"],
        ["04.03.2026", "31.03.2026"],
        ["3/4/26 5:00 PM", "3/31/26"],
        ["Wed 04/03/26"],
        ["Wed 3/4/26"],
        ["04-Mar-26 A"],
        ["4 March 2026 08:00"],
        ["March 4, 2026*"],
        ["46085"],
        ["4. 3. 2026", "31. 3. 2026"],
        ["04 03 2026 17:00", "31 03 2026"],
        ["20260304"],
        ["Wed 2026-03-04 17:00"],
        ["2026. 03. 04."],
        ["2026-03-04T17:00:00+01:00"],
        ["2026年3月4日"],
    ],
)
def test_dates_as_planners_write_them(texts):
    assert parse_dates([("here", text) for text in texts], None)[texts[0]] == date(2026, 3, 4)


@pytest.mark.parametrize(
    ("texts", "cause"),
    [
        (["04/03/2026", "05/03/2026"], "ambiguous: it could be 2026-03-04 or 2026-04-03"),
        (["31/03/2026", "03/31/2026"], "cannot be read"),
        (["2026-02-30"], "cannot be read"),
        (["4 March"], "cannot be read"),
        (["week 12"], "cannot be read"),
        (["2026-12"], "cannot be read"),
        (["4, 3, 2026"], "cannot be read"),
        (["4. 3. 2026"], "ambiguous"),
        (["26/03/31", "26/04/15"], "ambiguous: it could be 2031-03-26 or 2026-03-31"),
    ],
)
def test_doubtful_dates_are_refused(texts, cause):
    with pytest.raises(EdgesmithError, match=cause):
        parse_dates([("here", text) for text in texts], None)


def test_the_order_of_day_and_month_can_be_stated(saved):
    path = saved("plan.csv", "Site 4\n\nActivity Name;START;Finish_Date\nWalls;02/03/2026;04/03/2026\n")
    assert read_schedule(path, "dmy")[0].finish == date(2026, 3, 4)
    assert read_schedule(path, "mdy")[0].finish == date(2026, 4, 3)
    assert parse_dates([("here", "26/03/31")], "ymd") == {"26/03/31": date(2026, 3, 31)}


def test_a_task_counts_before_its_summary(saved, house):
    tasks = read_schedule(saved("plan.xml", PROJECT_XML))
    rules = read_mapping(saved("map.csv", "task,type\nshell,IfcBuildingElement\n3,wall\n"))
    due = due_dates(join(tasks, rules, house.elements), house)
    assert (due["South wall"], due["Roof"]) == ("2026-03-13", "2026-06-01")


def test_a_mapping_tells_repeated_tasks_apart(example, house, saved):
    tasks = read_schedule(example.schedule)
    plan = join(tasks, read_mapping(example.mapping), house.elements)
    due = due_dates(plan, house)
    assert (due["East wall"], due["Upper east wall"]) == ("2026-03-25", "2026-04-15")
    assert [task.name for task in plan.unmatched_tasks] == ["Set up the site"]
    with pytest.raises(EdgesmithError, match="2 tasks are called 'Masonry'"):
        join(tasks, read_mapping(saved("map.csv", "task,type\nMasonry,Wall\n")), house.elements)


def test_rules_that_match_nothing_are_named(example, house, saved, capsys):
    rules = read_mapping(saved("map.csv", "task,storey\nRoofs,Roof level\nRoof,Attic\n"))
    assert not join(read_schedule(example.schedule), rules, house.elements).due
    warnings = capsys.readouterr().err
    assert "line 2: the schedule has no such task" in warnings
    assert "line 3: no element" in warnings


def test_a_schedule_may_name_its_elements_itself(saved, house):
    guids = f"{guid_of('Roof')} {guid_of('Door')}"
    text = f"Task,Finish,GUID,Element\nClose,2026-05-01,{guids},\nPorch,2026-04-01,,Porch*\n"
    due = due_dates(join(read_schedule(saved("plan.csv", text)), [], house.elements), house)
    assert sorted(due) == ["Door", "Porch column 1", "Porch column 2", "Roof"]


def test_elements_are_picked_by_property(house):
    wall = replace(house.elements[0], properties={"Pset_WallCommon.IsExternal": "True"})
    assert Selector(property="isexternal=true").picks(wall)
    assert Selector(property="Pset_WallCommon.IsExternal=True").picks(wall)
    assert not Selector(property="IsExternal=False").picks(wall)


def test_names_that_only_look_alike_do_not_match():
    assert name_matches("LEVEL  1.", "Level 1")
    assert not any(name_matches("Level 1", name) for name in ("Level -1", "Level 10", "Level 1.5"))


def test_an_ifc_schedule_gets_its_missing_dates_from_the_calendar(real_data):
    finishes = {task.name: str(task.finish) for task in read_schedule(real_data / "bim/simple_house_4d.ifc")}
    assert finishes["Erect Walls"] == "2026-03-20"
    assert finishes["Erect Extension Walls"] == "2026-03-27"
    design = read_design([real_data / "bim/bsi_construction_scheduling_task.ifc"])
    due = due_dates(join(design.tasks, [], design.elements), design)
    assert sorted(due.values()) == [f"2010-09-{day}" for day in range(20, 25)]


def test_the_schependomlaan_schedule(real_data, saved):
    design = read_design([real_data / "bim/schependomlaan_XELLA-1e_verdieping.ifc"], properties=True)
    tasks = read_schedule(real_data / "bim/schependomlaan_planning.xml")
    rules = read_mapping(
        saved("map.csv", "task,occurrence,storey\nLijmwerk kalkzandsteen elementen,2,1STE\n")
    )
    plan = join(tasks, rules, design.elements)
    assert len(plan.due) == 37
    assert {task.finish for task in plan.due.values()} == {date(2015, 5, 28)}


def test_a_condition_is_never_passed_over(saved):
    with pytest.raises(EdgesmithError, match="'Verdieping', that is no known condition"):
        read_mapping(saved("map.csv", "task,Verdieping,type\nWalls,1,Wall\n"))
    assert len(read_mapping(saved("map.csv", "task,type,Notes\nWalls,Wall,ask Ann\n"))) == 1


def test_a_long_guid_matches_and_a_damaged_one_picks_nothing(saved, house):
    roof = guid_of("Roof")
    long = ifcopenshell.guid.split(ifcopenshell.guid.expand(roof)).upper()
    text = f"Task,Finish,GUID,Type\nClose,2026-05-01,{long},\nOne wall,2026-04-01,{roof[:-1]},Wall\n"
    plan = join(read_schedule(saved("plan.csv", text)), [], house.elements)
    assert list(plan.due) == [roof]
    assert [task.name for task in plan.unmatched_tasks] == ["One wall"]


def test_the_basement_is_not_the_first_floor(saved, house):
    elements = [replace(house.elements[0], guid=name, storey=name) for name in ("R-1", "R+1")]
    tasks = read_schedule(saved("plan.csv", "Task,Finish\nMurs R-1,2026-03-01\nMurs R+1,2026-06-01\n"))
    rules = read_mapping(saved("map.csv", "task,storey\nMurs R-1,r-1\nMurs R+1,R+1\n"))
    due = join(tasks, rules, elements).due
    assert {guid: task.finish.month for guid, task in due.items()} == {"R-1": 3, "R+1": 6}


@pytest.mark.parametrize("first", ["Walls.", "Ｗａｌｌｓ", "walls"])
def test_a_task_that_is_typed_a_little_differently_is_still_an_occurrence(saved, house, first):
    tasks = read_schedule(saved("plan.csv", f"Task,Finish\n{first},2026-03-01\nWalls,2026-06-01\n"))
    rules = read_mapping(saved("map.csv", "task,occurrence,type\nWalls,1,Wall\n"))
    assert {task.finish.month for task in join(tasks, rules, house.elements).due.values()} == {3}
    with pytest.raises(EdgesmithError, match="2 tasks are called 'Walls'"):
        join(tasks, read_mapping(saved("map.csv", "task,type\nWalls,Wall\n")), house.elements)


def test_a_planners_own_columns_do_not_pick_elements_unasked(saved, house):
    elements = [replace(element, storey="2") for element in house.elements]
    text = "Task,Finish,Level,Type\nWalls,2026-03-01,1,\nPaint,2026-06-01,2,\nClean,2026-07-01,,Wall\n"
    tasks = read_schedule(saved("plan.csv", text))
    with pytest.raises(EdgesmithError, match="column 'Level' would give task 'Paint' 23 elements"):
        join(tasks, [], elements)
    plan = join(tasks, read_mapping(saved("map.csv", "task,type\nWalls,Wall\n")), elements)
    assert {task.name for task in plan.due.values()} == {"Walls"}
    assert (
        len(join(read_schedule(saved("plan.csv", text.replace("Level", "Storey"))), [], elements).due) == 23
    )
