"""A planned model with its layers built and its kernels assembled: all that the C is printed from."""

from collections.abc import Container, Iterable
from copy import copy
from dataclasses import dataclass

import numpy as np

from ..convert.graph.ir import Graph, Op, Tensor
from ..convert.graph.operators.fused import APPEND
from .layer import Assembly, Constant, Layer, Routine, Variant, round_up
from .memory.group import Group, joint_bytes
from .memory.planner import Plan

FRAME_BYTES = 256  # saved registers and nested helpers, as large as -O0 makes them
C_STATEMENT_BYTES = 14
LAYER_BYTES = 40


@dataclass
class Kernel:
    routine: Routine
    assembly: Assembly
    calls: int  # in one inference

    @property
    def name(self) -> str:
        return self.routine.name


class Program:
    def __init__(self, plan: Plan) -> None:
        self.graph = plan.graph
        self.plan = plan
        self.layers: list[tuple[Variant, Layer]] = [(variant, variant.build()) for variant in plan.layers]
        self.states = state_sizes(plan.graph)
        # For a variable in a ring, the one that holds the offset at which its values start.
        self.starts = {op.input(): op.input(2) for op in _rings(plan.graph)}
        self.constants: dict[str, Constant] = {}
        self.kernels: dict[str, Kernel] = {}
        self.support: dict[str, str] = {}
        edges = Layer()  # holds the constants of the code outside the layers
        self.tables = {tensor: edges.read(tensor) for tensor in plan.graph.outputs if tensor.is_constant}
        for state in self.states:
            if np.unique(state.initial_value).size > 1:
                self.tables[state] = edges.constant(state.initial_value)
        self.orders = {group: _order(group, edges) for group in plan.groups if len(group.layers) > 1}
        for layer in (*(layer for _, layer in self.layers), edges):
            self._add(layer)

    def spread(self, near_bytes: int) -> "Program":
        """With its largest buffers apart, if the rest of the arena then fits a faster memory of this size."""
        spread = copy(self)
        spread.plan = self.plan.spread(near_bytes)
        return spread

    def _add(self, layer: Layer) -> None:
        """Take in what a piece of code refers to."""
        self.support |= layer.support
        for name, constant in layer.constants.items():
            self.constants.setdefault(
                name, Constant(name, constant.data, 0)
            ).bytes_read += constant.bytes_read
        core = None if self.plan.target.is_portable else self.plan.target.core
        for name, (routine, calls) in layer.routines.items():
            if name not in self.kernels:
                self.kernels[name] = Kernel(routine, routine.assemble(core), 0)
            self.kernels[name].calls += calls

    @property
    def arena_bytes(self) -> int:
        return max(self.plan.arena_bytes, 4)

    @property
    def state_bytes(self) -> int:
        return sum(self.states.values())

    @property
    def stack_bytes(self) -> int:
        """The most that model_run() needs, at any optimisation level."""
        return round_up(FRAME_BYTES + self.deepest_frame, 8)

    @property
    def deepest_frame(self) -> int:
        return max((self._frame(layer) for _, layer in self.layers), default=0)

    def _frame(self, layer: Layer) -> int:
        """At -O0 each local has a slot of its own, and so do the halves of 64-bit terms."""
        text = "".join(layer.lines)
        slots = len(layer.operands) + text.count(" = ") + 8 * text.count("int64_t")
        kernels = max((self.kernels[name].assembly.stack_bytes for name in layer.routines), default=0)
        return 4 * slots + kernels + layer.stack_bytes

    @property
    def ram_bytes(self) -> int:
        return self.arena_bytes + self.state_bytes + self.stack_bytes

    @property
    def code_bytes(self) -> int:
        """An estimate: the size of the C depends on the user's compiler."""
        c_bytes = _c_bytes(self.support.values()) + sum(_layer_bytes(layer) for _, layer in self.layers)
        return c_bytes + sum(kernel.assembly.code_bytes for kernel in self.kernels.values())

    def code_sizes(self) -> dict[Variant, dict[str, int]]:
        """The bytes of each layer's C and of its kernels, by name."""
        return {
            variant: {f"layer{id(variant.op)}": _layer_bytes(layer)}
            | {name: self.kernels[name].assembly.code_bytes for name in layer.routines}
            for variant, layer in self.layers
        }

    def hot_code_bytes(self, placed: Container[str] = ()) -> int:
        """The most code that runs again and again, band by band, less the kernels that are `placed`."""
        sizes = {
            layer: {name: size for name, size in code.items() if name not in placed}
            for layer, code in self.code_sizes().items()
        }
        repeating = (group.layers for group in self.plan.groups if len(group.steps) > 1)
        return max((joint_bytes(sizes[layer] for layer in layers) for layers in repeating), default=0)

    @property
    def flash_bytes(self) -> int:
        return self.code_bytes + sum(round_up(constant.data.nbytes) for constant in self.constants.values())


def _c_bytes(texts: Iterable[str]) -> int:
    return C_STATEMENT_BYTES * sum(text.count(";") for text in texts)


def _layer_bytes(layer: Layer) -> int:
    return LAYER_BYTES + _c_bytes(layer.lines)


def _order(group: Group, edges: Layer) -> str:
    steps = np.array([band * len(group.layers) + layer for layer, band in group.steps])
    return edges.constant(steps.astype(np.min_scalar_type(steps.max())), "order")


def state_sizes(graph: Graph) -> dict[Tensor, int]:
    """The bytes that each variable takes."""
    sizes = {tensor: round_up(tensor.nbytes) for tensor in graph.tensors() if tensor.is_variable}
    return sizes | {op.input(): 2 * op.input().nbytes - op.input(1).nbytes for op in _rings(graph)}


def _rings(graph: Graph) -> list[Op]:
    return [op for op in graph.ops if op.kind == APPEND and op.optional_input(2)]
