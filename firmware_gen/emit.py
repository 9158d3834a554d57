"""Print a program as C and assembly. A pure function: the same program gives the same files."""

import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from ..common.c_text import c_comment, c_string
from ..convert.graph.fixed_point import integer_range
from ..convert.graph.ir import Graph, Tensor
from .layer import Layer, Operand, Variant, c_type, round_up
from .memory.group import Buffer
from .memory.planner import Plan
from .placement import Placement
from .program import Program
from .selftest import known_answer

VALUES_A_LINE = 16
TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(
        [Path(__file__).parent / "templates", Path(__file__).parents[1] / "tasks"]
    ),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)


@dataclass(frozen=True)
class Interface:
    """How the generated code meets the program around it."""

    name: str = "model"
    external_arena: bool = False
    selftest: Graph | None = None  # the model before any pass, which gives the known answer
    notes: str = ""  # further text for the header
    placement: Placement | None = None


def emit(program: Program, interface: Interface) -> dict[str, str]:
    answers = Layer()
    graph, name = program.graph, interface.name
    placed = interface.placement.in_ram() if interface.placement else {}
    placement = interface.placement or Placement({})
    linked = {name: placed.pop(name) for name in program.kernels if name in placed and placement.links_code}
    values = {
        "name": name,
        "NAME": name.upper(),
        "has_assembly": _assembly_condition(program, name),
        "interface": interface,
        "notes": interface.notes,
        "placed": placed,
        "sections": [section for section in placement.sections if section[0] in placed.values()],
        "linked": linked,
        "kernel_section": next((names[1] for names in placement.sections if names[0] in linked.values()), ""),
        "flash_section": placement.flash_section,
        "program": program,
        "graph": graph,
        "functions": [
            layer_function(program.plan, *built, partial(_address, program)) for built in program.layers
        ],
        "inputs": [_address(program, tensor) for tensor in graph.inputs],
        "outputs": [_address(program, tensor) for tensor in graph.outputs],
        "initial_values": [_initial_value(program, tensor) for tensor in program.states],
        "groups": list(_groups(program)),
        "answer": known_answer(interface.selftest, answers) if interface.selftest else None,
        "constants": (program.constants | answers.constants).values(),
        "routines": [
            {
                "name": kernel.name,
                "assembly": kernel.assembly,
                "parameters": kernel.assembly.c_parameters,
                "c_body": kernel.assembly.c_body,
            }
            for kernel in program.kernels.values()
        ],
    }
    files = {
        f"{name}.h": "model.h.j2",
        f"{name}.c": "model.c.j2",
        f"{name}_constants.h": "constants.h.j2",
        f"{name}_kernels.h": "kernels.h.j2",
        f"{name}_kernels.S": "kernels.S.j2",
    }
    if placed:
        files |= {f"{name}_sections.h": "sections.h.j2", f"{name}_placement.h": "placement.h.j2"}
    return {file: TEMPLATES.get_template(template).render(values) for file, template in files.items()}


def _assembly_condition(program: Program, name: str) -> str:
    """For the preprocessor."""
    features = ["__thumb2__", "__ARM_FEATURE_SIMD32"]
    if any(kernel.assembly.needs_fpu for kernel in program.kernels.values()):
        features += ["__ARM_FP", "__ARM_FEATURE_FMA"]
    return " && ".join(
        [*(f"defined({feature})" for feature in features), f"!defined({name.upper()}_PORTABLE)"]
    )


def c_literal(value: float) -> str:
    if not isinstance(value, float):
        # The lowest integer of a type cannot be written as a negated literal.
        return f"({value + 1} - 1)" if value in (-(1 << 31), -(1 << 63)) else str(int(value))
    if np.isfinite(value):
        return f"{np.float32(value)!s}f"
    return "(0.0f / 0.0f)" if np.isnan(value) else f"({np.sign(value)}f / 0.0f)"


def _initialiser(data: np.ndarray) -> str:
    literal: Callable[[Any], str]
    if data.dtype == np.uint32:
        literal = hex
    elif data.dtype.kind in "iu" and data.dtype.itemsize < 4:
        literal = str
    else:
        literal = c_literal
    texts = [literal(value) for value in data.tolist()] or ["0"]
    width = VALUES_A_LINE if data.dtype.itemsize < 4 else VALUES_A_LINE // 2
    return ",\n    ".join(", ".join(texts[at : at + width]) for at in range(0, len(texts), width))


def _address(program: Program, tensor: Buffer) -> str:
    if isinstance(tensor, Variant):
        return _in_arena(program.plan, program.plan.offsets[tensor])
    if tensor.is_constant:
        return f"(uintptr_t){program.tables[tensor]}"
    if tensor.is_variable:
        name, start = f"variable{list(program.states).index(tensor)}", program.starts.get(tensor)
        return f"((uint8_t *){name} + *{_address(program, start)})" if start else name
    owner, offset = program.plan.storage.locate(tensor)
    return f"({_in_arena(program.plan, program.plan.offsets[owner] + offset)})"


def _in_arena(plan: Plan, offset: int) -> str:
    return (
        f"far_arena + {offset - plan.near_bytes}"
        if plan.far and offset >= plan.near_bytes
        else f"arena + {offset}"
    )


def _initial_value(program: Program, tensor: Tensor) -> str:
    """A C expression for element `i`."""
    if tensor in program.tables:
        return f"{program.tables[tensor]}[i]"
    return c_literal(np.ravel(tensor.initial_value)[0].item())


def layer_function(plan: Plan, variant: Variant, layer: Layer, address: Callable[[Buffer], str]) -> str:
    """The body of a layer's function. `address` gives the C for where a tensor or its scratch lies."""
    lines = [line for each in layer.operands for line in _declare(plan, variant, each, address(each.tensor))]
    if variant.scratch_bytes:
        lines.append(f"uint8_t *const scratch = (uint8_t *)in_register({address(variant)});")
    lines += ["BEGIN_LAYER();", *(textwrap.dedent(code).strip("\n").rstrip() for code in layer.lines)]
    return textwrap.indent("\n".join(lines), "    ")


def _declare(plan: Plan, variant: Variant, operand: Operand, address: str) -> Iterator[str]:
    tensor = operand.tensor
    ring = plan.rings.get(plan.storage.owner(tensor))
    sweep = (variant.writes if operand.writes else variant.reads)[tensor]
    if operand.ring:
        yield f"const uint32_t {operand.name}_ring = {ring or tensor.nbytes};"
    elif sweep.step and not sweep.start and variant.bands > 1 and ring != sweep.step:
        position = f"band * {sweep.step}u" + (f" % {ring}u" if ring else "")
        address = f"({address} + {position})"
    pointer = f"{'' if operand.writes else 'const '}{c_type(tensor.dtype)} *"
    yield f"{pointer}const {operand.name} = ({pointer})in_register({address});"


def _groups(program: Program) -> Iterator[dict[str, object]]:
    for group in program.plan.groups:
        order = program.orders.get(group)
        yield {"first": group.first, "layers": len(group.layers), "steps": len(group.steps), "order": order}


def _real_value(tensor: Tensor, stored: str) -> str:
    """A C expression for what `stored`, a value of `tensor`, stands for."""
    if not tensor.scale:
        return f"(float){stored}"
    return f"(float)({stored} - ({tensor.zero_point})) * {c_literal(tensor.scale)}"


TEMPLATES.filters.update(
    string_literal=c_string,
    real_value=_real_value,
    integer_limits=integer_range,
    c_type=c_type,
    comment=c_comment,
    literal=c_literal,
    initialiser=_initialiser,
    round_up=round_up,
)
