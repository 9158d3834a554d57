"""A task's C: what fills the model's input, and what reads its outputs."""

import re
import zlib
from dataclasses import dataclass
from typing import Any

from ..common.files import MARK
from ..convert.graph.ir import Graph
from ..tasks.inputs import INPUTS
from ..tasks.task import Task
from .emit import TEMPLATES

RESULT_FILE = "result"
TASK_FILES = tuple(f"_{part}.c" for part in (RESULT_FILE, *(k.c_file for k in INPUTS.values() if k.c_file)))


@dataclass(frozen=True)
class Part:
    declarations: str  # for a header
    definitions: str

    @property
    def checksum(self) -> int:
        """Equal for parts that compute the same."""
        return zlib.crc32(
            re.sub(r"/\*.*?\*/", "", self.declarations + self.definitions, flags=re.DOTALL).encode()
        )


def task_parts(task: Task, name: str = "model") -> dict[str, Part]:
    """By the ending of their file's name. An input of plain arrays has no C."""
    values = {"name": name, "NAME": name.upper(), "input": task.input, "output": task.output}

    def part(template: str) -> Part:
        module: Any = TEMPLATES.get_template(template).make_module(values)
        return Part(str(module.declarations()), str(module.definitions()))

    own = part(task.output.template)
    wrapped = (
        TEMPLATES.get_template(f"outputs/result.{kind}.j2").render(values | vars(own)) for kind in "hc"
    )
    parts = {task.input.c_file: part(task.input.template)} if task.input.template else {}
    return parts | {RESULT_FILE: Part(*wrapped)}


def task_declarations(parts: dict[str, Part]) -> str:
    text = "\n".join(part.declarations for part in parts.values())
    return f'#ifdef __cplusplus\nextern "C" {{\n#endif\n\n{text}\n#ifdef __cplusplus\n}}\n#endif\n'


def task_sources(parts: dict[str, Part], name: str, header: str) -> dict[str, str]:
    """They reach the tensors through NAME_input() and NAME_output(), which `header` declares too."""
    template = TEMPLATES.get_template("task.c.j2")
    return {
        f"{name}_{ending}.c": template.render(mark=MARK, header=header, definitions=part.definitions)
        for ending, part in parts.items()
    }


def picture_values(graph: Graph, name: str = "model") -> dict[str, Any]:
    """What eIQ's templates need to convert pixels."""
    picture = Task.of(graph).picture
    scaling = picture and picture.scaling
    return {
        "name": name,
        "NAME": name.upper(),
        "graph": graph,
        "picture": picture,
        "table": picture and picture.c_table,
        "mean": scaling.mean if scaling else [0.0],
        "std": scaling.std if scaling else [1.0],
    }
