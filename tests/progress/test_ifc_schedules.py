import ifcopenshell
import ifcopenshell.api
import pytest
from edgesmith.common.errors import EdgesmithError
from edgesmith.site_scan.progress.schedule.ifc_tasks import tasks_of


class Programme:
    """Work is from Monday to Friday. `first` runs from Monday 2 to Thursday 5 March."""

    def __init__(self, schema="IFC4", in_schedule=True):
        self.model = ifcopenshell.file(schema=schema)
        self.run("root.create_entity", ifc_class="IfcProject")
        self.schedule = self.run("sequence.add_work_schedule") if in_schedule else None
        self.root = self.run("sequence.add_task", work_schedule=self.schedule)
        calendar = self.run("sequence.add_work_calendar")
        week = self.run("sequence.add_work_time", work_calendar=calendar)
        self.run("sequence.assign_recurrence_pattern", parent=week).WeekdayComponent = (1, 2, 3, 4, 5)
        self.add(
            "IfcRelAssignsToControl", RelatingControl=calendar, RelatedObjects=[self.schedule or self.root]
        )
        self.first = self.task("first", "P4D", "2026-03-02T09:00:00")

    def run(self, command, **arguments):
        return ifcopenshell.api.run(command, self.model, **arguments)

    def add(self, kind, **attributes):
        return self.model.create_entity(kind, **attributes)

    def task(self, name, duration, start=None, parent=None):
        task = self.run("sequence.add_task", parent_task=parent or self.root, name=name)
        task.TaskTime = self.add("IfcTaskTime", ScheduleDuration=duration, ScheduleStart=start)
        return task

    def link(self, before, after, kind="FINISH_START", lag=None, lag_kind="WORKTIME"):
        value = lag and self.model.create_entity(
            "IfcDuration" if isinstance(lag, str) else "IfcRatioMeasure", lag
        )
        time = value and self.add("IfcLagTime", LagValue=value, DurationType=lag_kind)
        self.add(
            "IfcRelSequence", RelatingProcess=before, RelatedProcess=after, SequenceType=kind, TimeLag=time
        )

    def finish(self, name):
        return next(str(task.finish) for task in tasks_of(self.model) if task.name == name)


@pytest.mark.parametrize(
    ("link", "finish"),
    [
        (("FINISH_START",), "2026-03-09"),
        (("START_START",), "2026-03-03"),
        (("FINISH_FINISH",), "2026-03-05"),
        (("START_FINISH",), "2026-02-27"),
        (("FINISH_FINISH", "P2D"), "2026-03-09"),
        (("FINISH_START", "P2D"), "2026-03-11"),
        (("FINISH_START", "P2D", "ELAPSEDTIME"), "2026-03-10"),
        (("FINISH_START", "-P2D"), "2026-03-05"),
        (("START_START", 0.5), "2026-03-05"),
    ],
)
def test_each_kind_of_link_and_lag(link, finish):
    programme = Programme()
    programme.link(programme.first, programme.task("second", "P2D"), *link)
    assert programme.finish("second") == finish


@pytest.mark.parametrize("duration", ["P5D", "PT40H", "P1W", "P4.5D", "P0Y0M1DT16H0M0S"])
def test_a_week_of_work_however_it_is_written(duration):
    programme = Programme("IFC4X3")
    programme.task("week", duration, "2026-03-02T08:00:00")
    assert programme.finish("week") == "2026-03-06"


def test_summaries_and_milestones_pass_their_dates_on_and_take_no_time():
    programme = Programme(in_schedule=False)
    summary, milestone = programme.task("summary", None), programme.task("milestone", "P0D")
    programme.task("part", "P3D", parent=summary)
    programme.link(programme.first, summary)
    programme.link(summary, milestone)
    programme.link(milestone, programme.task("last", "P1D"))
    assert [programme.finish(name)[-2:] for name in ("part", "milestone", "last")] == ["10", "10", "11"]


def test_an_inspection_builds_nothing():
    programme = Programme("IFC4X3")
    programme.task("check", "P1D").PredefinedType = "INSPECTION"
    assert "check" not in [task.name for task in tasks_of(programme.model)]


def test_a_loop_or_a_bad_duration_is_refused():
    programme = Programme()
    one, other = programme.task("one", "P1D"), programme.task("other", "P1D")
    programme.link(one, other)
    programme.link(other, one)
    with pytest.raises(EdgesmithError, match="form a loop"):
        tasks_of(programme.model)
    one.TaskTime.ScheduleDuration = "Pending"
    with pytest.raises(EdgesmithError, match="'Pending' is not a duration"):
        tasks_of(programme.model)


def test_an_ifc2x3_time_needs_no_seconds():
    model = ifcopenshell.file(schema="IFC2X3")
    finish = model.createIfcDateAndTime(model.createIfcCalendarDate(6, 3, 2026), model.createIfcLocalTime(17))
    time = model.createIfcScheduleTimeControl(ScheduleFinish=finish)
    model.createIfcRelAssignsTasks(RelatedObjects=[model.createIfcTask(Name="Walls")], TimeForTask=time)
    assert str(tasks_of(model)[0].finish) == "2026-03-06"
