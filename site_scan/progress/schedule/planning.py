"""Join tasks to elements, so that each element has a date by which it is due."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from ....common.console import warn
from ....common.errors import EdgesmithError
from ....common.tables import Table, fold, parse_number
from ..design.elements import Element
from .reading import ID_COLUMNS, NAME_COLUMNS
from .tasks import SELECTOR_COLUMNS, Selector, Task, closest_names, selectors_of, spelling_of
from .workbooks import read_rows

TASK_COLUMNS = (*NAME_COLUMNS[:5], *ID_COLUMNS)
NOTE_COLUMNS = ("", "note", "notes", "comment", "comments", "remark", "remarks", "description")


@dataclass(frozen=True)
class Rule:
    place: str
    task: str  # its name or ID
    occurrence: int | None  # which of several tasks of that name, in order of date, from 1
    selector: Selector


@dataclass(frozen=True)
class Plan:
    due: dict[str, Task]  # by GUID
    unmatched_tasks: list[Task]


def read_mapping(path: Path) -> list[Rule]:
    table = read_rows(path, [*TASK_COLUMNS, *SELECTOR_COLUMNS])
    task, occurrence = table.require("task", *TASK_COLUMNS), table.find("occurrence")
    _refuse_unknown_columns(table, task)
    rules = []
    for line, row, selector in zip(table.lines, table.rows, selectors_of(table), strict=True):
        place = f"{path}, line {line}"
        number = "" if occurrence is None else row[occurrence]
        if selector == Selector():
            raise EdgesmithError(
                f"{place} picks no elements.", f"Fill in one of the columns {', '.join(SELECTOR_COLUMNS)}."
            )
        count = parse_number(number) or 0.0
        if number and not (count.is_integer() and count > 0):
            raise EdgesmithError(f"{place}: {number!r} is not an occurrence.", "Give 1, 2, ... or nothing.")
        rules.append(Rule(place, row[task], int(count) or None, selector))
    return rules


def _refuse_unknown_columns(table: Table, task: int) -> None:
    """A condition passed over would widen its rule, and make elements late that are not yet due."""
    used = {task, table.find("occurrence"), *(table.find(*names) for names in SELECTOR_COLUMNS.values())}
    harmless = {*NOTE_COLUMNS, *TASK_COLUMNS} - {"name"}
    for column, name in enumerate(table.columns):
        if column not in used and fold(name) not in harmless and any(table.texts(column)):
            raise EdgesmithError(
                f"{table.path} has a column, {name!r}, that is no known condition or repeats one.",
                f"Call it one of {', '.join(SELECTOR_COLUMNS)}, or call it note to have it passed over.",
            )


def make_plan(
    tasks: list[Task], rules: list[Rule], elements: list[Element], schedule: str | Path | None
) -> Plan:
    """`schedule` is the file that the user gave, if any. One that plans nothing is refused."""
    if rules and not tasks:
        raise EdgesmithError("There is a --mapping, but the design holds no schedule.", "Give --schedule.")
    plan = join(tasks, rules, elements)
    if schedule and not plan.due:
        storeys = ", ".join(sorted({element.storey for element in elements} - {""})) or "none"
        types = ", ".join(sorted({element.kinds[0] for element in elements}))
        raise EdgesmithError(
            f"None of the {len(tasks)} tasks in {schedule} matches an element, so nothing could be late.",
            "Give --mapping: a CSV with a column task, and any of storey, type, element and property.\n"
            f"Storeys: {storeys}\nTypes: {types}",
        )
    if plan.unmatched_tasks:
        names = ", ".join(repr(task.name) for task in plan.unmatched_tasks[:3])
        more = ", ..." * (len(plan.unmatched_tasks) > 3)
        warn(f"{len(plan.unmatched_tasks)} of {len(tasks)} tasks match no element: {names}{more}")
    return plan


def join(tasks: list[Task], rules: list[Rule], elements: list[Element]) -> Plan:
    """An element is due when the last of its tasks finishes, since until then it need not be complete."""
    picker = _Picker(elements)
    mapped: dict[int, list[Element]] = defaultdict(list)
    for rule in rules:
        picked, named = picker.pick(rule.selector), _named(rule, tasks)
        if not named:
            warn(f"{rule.place}: the schedule has no such task as {rule.task!r}.")
        elif not picked:
            warn(f"{rule.place}: no element of the design matches.")
        for number in named:
            mapped[number] += picked
    due: dict[str, Task] = {}
    unmatched = []
    for number, task in enumerate(tasks):
        picked = mapped[number] if number in mapped else _own_elements(task, picker, has_mapping=bool(rules))
        if not picked and not task.is_summary:
            unmatched.append(task)
        if picked and task.finish is None:
            warn(f"Task {task.name!r} has no finish date, so it cannot make its {len(picked)} elements late.")
        for element in picked if task.finish else ():
            due[element.guid] = max(due.get(element.guid, task), task, key=_precedence)
    return Plan(due, unmatched)


def _own_elements(task: Task, picker: "_Picker", has_mapping: bool) -> list[Element]:
    """Those that the schedule itself gives a task."""
    if has_mapping and task.loose_columns:
        return []
    picked = picker.pick(task.selector)
    doubtful = [heading for heading in task.loose_columns if fold(heading) not in ("type", "file")]
    if picked and doubtful:
        raise EdgesmithError(
            f"The schedule's column {doubtful[0]!r} would give task {task.name!r} {len(picked)} elements, "
            "but may not be meant to say what a task builds.",
            "If it is, call it 'storey' or 'IFC type', whichever it holds. Otherwise give --mapping.",
        )
    return picked


def _precedence(task: Task) -> tuple[bool, date]:
    return not task.is_summary, task.finish or date.min


def _named(rule: Rule, tasks: list[Task]) -> list[int]:
    named = [number for number, task in enumerate(tasks) if task.id and task.id == rule.task]
    if not named:
        names = closest_names(rule.task, {task.name for task in tasks})
        named = [number for number, task in enumerate(tasks) if task.name in names]
    named.sort(key=lambda number: tasks[number].finish or date.max)
    if rule.occurrence:
        return named[rule.occurrence - 1 : rule.occurrence]
    repeats = [tasks[number] for number in named]
    if len({task.finish for task in repeats}) > 1 and len({spelling_of(task.name) for task in repeats}) == 1:
        raise EdgesmithError(
            f"{rule.place}: {len(named)} tasks are called {rule.task!r}, finishing on "
            f"{', '.join(str(task.finish) for task in repeats[:6])}.",
            "Say which in a column called occurrence (1 is the earliest), or give the task's ID.",
        )
    return named


class _Picker:
    """Schedules with GUIDs can have a task for each element, so those are looked up, not searched for."""

    def __init__(self, elements: list[Element]) -> None:
        self.elements = elements
        self.picked: dict[Selector, list[Element]] = {Selector(): []}
        self.by_guid: dict[str, list[Element]] = defaultdict(list)
        for element in elements:
            for guid in (element.guid, *element.parts, *element.groups):
                self.by_guid[guid].append(element)

    def pick(self, selector: Selector) -> list[Element]:
        if selector not in self.picked:
            known = [element for guid in selector.guids for element in self.by_guid.get(guid, ())]
            self.picked[selector] = known if selector.guids else self._meeting(selector)
        return self.picked[selector]

    def _meeting(self, selector: Selector) -> list[Element]:
        storeys = closest_names(selector.storey or "*", {element.storey for element in self.elements})
        return [element for element in self.elements if element.storey in storeys and selector.picks(element)]
