"""A Zephyr module, placed in the TCM that the board's devicetree chooses."""

from ..targets.chip import Chip, Region
from .project import Project


def _budgets(chip: Chip, _code_bytes: int, _data_bytes: int) -> dict[str, int]:
    return {"itcm": chip.split.itcm * 3 // 4, "dtcm": chip.split.dtcm * 3 // 4}


ZEPHYR = Project(
    templates={
        "zephyr/module.yml": "zephyr/module.yml.j2",
        "CMakeLists.txt": "zephyr/CMakeLists.txt.j2",
        "Kconfig": "zephyr/Kconfig.j2",
        "sample/CMakeLists.txt": "zephyr/sample_CMakeLists.txt.j2",
        "sample/prj.conf": "zephyr/prj.conf.j2",
        "sample/src/main.c": "zephyr/main.c.j2",
    },
    example="sample/",
    sections={Region.ITCM: ".itcm", Region.DTCM: ".dtcm_noinit"},
    budgets=_budgets,
    links_code=True,
)
