"""From a model to a project's files."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ...common.console import note
from ...common.errors import EdgesmithError
from ..application.server import with_server
from ..placement import Kind
from ..targets.board import BoardSpec
from ..targets.chip import Region
from ..targets.target import Target
from .project import Project

if TYPE_CHECKING:
    from ..compiler import CompiledModel


def compile_project(
    project: Project,
    compile_with: "Callable[..., CompiledModel]",
    target: Target,
    board: BoardSpec | None,
    place: Mapping[str, int] | None,
) -> "CompiledModel":
    """`board` is None where the chip is not one that the project's sections are for."""
    if board is None:
        if place:
            raise EdgesmithError(
                "--place has no sections to use on this chip.", "Name a --board that has them."
            )
        model = compile_with(target=target)
    else:
        target = replace(target, chip=project.chip_with_sections(target.chip))
        model = _placed(project, compile_with, target, place)
    if model.placement and project.has_all_code_in_itcm:
        code = {item: Region.ITCM for item in model.placement.regions if item.kind is Kind.CODE}
        model = replace(
            model, placement=replace(model.placement, regions={**model.placement.regions, **code})
        )
    regions = model.placement.regions.values() if model.placement else ()
    placed = [region.name for region in Region if region in regions and region is not Region.FLASH]
    values = {"placed": placed, "has_sections": model.placement is not None}
    return replace(model, files=project.files(model.name, with_server(model), values))


def _placed(
    project: Project,
    compile_with: "Callable[..., CompiledModel]",
    target: Target,
    place: Mapping[str, int] | None,
) -> "CompiledModel":
    """Default budgets depend on the code's size, and that on the budgets, so it may take two tries."""
    budgets = place or project.budgets(target.chip, target.chip.bank_bytes, 0)
    while True:
        model = compile_with(target=target, place=budgets, links_code=project.links_code)
        program = model.program
        code_bytes = program.flash_bytes - sum(
            constant.data.nbytes for constant in program.constants.values()
        )
        fitting = project.budgets(target.chip, code_bytes, program.ram_bytes)
        fitting["dtcm"] = min(fitting["dtcm"], budgets.get("dtcm", 0))
        if place or fitting == budgets:
            return model
        budgets = fitting


def without_edited_examples(project: Project, files: Mapping[str, str], output: Path) -> dict[str, str]:
    """An example is where the user's own program begins. It is the same for every model of a name."""
    edited = [
        file
        for file, text in files.items()
        if file.startswith(project.example)
        and (output / file).is_file()
        and (output / file).read_bytes() != text.encode()
    ]
    for file in edited:
        note(f"{output / file} differs from the example, so it is kept. --force replaces it.")
    return {file: text for file, text in files.items() if file not in edited}
