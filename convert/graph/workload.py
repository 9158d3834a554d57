"""A bound on what one run of a graph costs here. Checks run each operator, and a small file can ask much."""

from ...common.errors import EdgesmithError
from .ir import Op
from .limits import MALFORMED, MAX_ELEMENTS
from .operators.definition import count_macs, definition_of
from .operators.work import ELEMENTWISE_COST, Work

MAX_VALUES = 1 << 29
MAX_MACS = 1 << 36


class Workload:
    def __init__(self, name: str) -> None:
        self._name = name
        self._values = self._macs = 0

    def add(self, op: Op) -> None:
        if any(tensor.size > MAX_ELEMENTS for tensor in (*op.inputs, *op.outputs) if tensor):
            return  # never run: its own limit refuses it
        try:
            work, macs = definition_of(op).work(op), count_macs(op)
        except MALFORMED:  # also an operator that is not supported
            work, macs = Work(), 0
        read = sum(tensor.size for tensor in op.inputs if tensor)
        self._values += sum(tensor.size for tensor in op.outputs)
        self._macs += macs + work.time + ELEMENTWISE_COST * read
        if self._values + work.values > MAX_VALUES or self._macs > MAX_MACS:
            raise EdgesmithError(
                f"By layer {op.name!r}, {self._name} is past the limit of {MAX_VALUES:,} computed values "
                f"or the work of {MAX_MACS:,} multiply-accumulates.",
                "Use a smaller model or input.",
            )
