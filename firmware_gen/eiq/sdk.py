"""What an MCUXpresso or CMake project needs beside the compiled model."""

from collections.abc import Mapping

from ...common.c_text import c_string
from ...common.console import warn
from ...convert.graph.ir import Graph
from ..emit import TEMPLATES
from ..task_code import picture_values
from .example import MAX_TENSOR_DIMS, TENSOR_TYPES, example_problems, fits_interface


def sdk_files(graph: Graph, name: str, files: Mapping[str, str]) -> dict[str, str]:
    """The compiled model's `files`, with a CMake module and a replacement for eIQ's model.cpp."""
    has_adapter = fits_interface(graph)
    values = picture_values(graph, name) | {
        "model_name": c_string(graph.name),
        "sources": [file for file in files if file.endswith(".c")],
        "assembly": [file for file in files if file.endswith(".S")],
        "has_adapter": has_adapter,
        "tensor_types": TENSOR_TYPES,
        "max_dims": MAX_TENSOR_DIMS,
    }
    templates = {f"{name}.cmake": "model.cmake.j2"}
    if has_adapter:
        templates |= {f"{name}_eiq.h": "model_eiq.h.j2", f"{name}_eiq.c": "model_eiq.c.j2"}
    for problem in example_problems(graph):
        warn(problem)
    added = {file: TEMPLATES.get_template(f"eiq/{text}").render(values) for file, text in templates.items()}
    if f"{name}_server.c" in files:
        added[f"{name}_mcuxpresso.h"] = TEMPLATES.get_template("projects/mcuxpresso.h.j2").render(values)
    if has_adapter and name == "model":
        # The example has a model.h too. Whichever of the two its sources find must serve them.
        added["model.h"] = files["model.h"] + '\n#include "model_eiq.h"\n'
    return {**files, **added}
