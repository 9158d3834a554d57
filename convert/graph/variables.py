"""Resource variables: handles and an initializing subgraph in the file, plain state tensors in a Graph."""

from dataclasses import replace

import numpy as np

from .ir import Graph, Op, Tensor
from .schema import OPAQUE

_ACCESSES = ("READ_VARIABLE", "ASSIGN_VARIABLE")


def resolve_variables(graph: Graph, initializers: list[Graph]) -> Graph:
    """Replace each handle by its variable. An initializer that computes its values is left as CALL_ONCE."""
    keys = {
        op.output: (op.option("container") or "", op.option("shared_name") or "")
        for part in (graph, *initializers)
        for op in part.ops
        if op.kind == "VAR_HANDLE"
    }
    variables: dict[tuple[str, str], Tensor] = {}
    for op in graph.ops:
        if op.kind in _ACCESSES and (handle := op.inputs[0]) in keys:
            value = op.output if op.kind == "READ_VARIABLE" else op.inputs[1]
            if value is None:
                raise ValueError("an assignment has no value")
            key = keys[handle]
            op.inputs[0] = variables.setdefault(key, replace(value, name=key[1], data=None, is_variable=True))

    resolved = True
    for op in (op for part in initializers for op in part.ops if op.kind != "VAR_HANDLE"):
        handle, value = op.optional_input(0), op.optional_input(1)
        if op.kind != "ASSIGN_VARIABLE" or handle not in keys or value is None or not value.is_constant:
            resolved = False
        elif variable := variables.get(keys[handle]):
            resolved &= (value.dtype, value.size) == (variable.dtype, variable.size)
            variable.data = value.values.reshape(variable.shape) if resolved else None

    in_use = {tensor for op in graph.ops for tensor in op.inputs} | set(graph.outputs)
    ops = [op for op in graph.ops if op.kind != "VAR_HANDLE" or op.output in in_use]
    return replace(graph, ops=[op for op in ops if op.kind != "CALL_ONCE" or not resolved])


def expand_variables(graph: Graph) -> list[Graph]:
    """The subgraphs of the file: the model, then its initializer if it has resource variables."""
    variables = dict.fromkeys(op.input() for op in graph.ops if op.kind in _ACCESSES)
    if not variables:
        return [graph]

    def handle_ops() -> dict[Tensor, Op]:
        return {
            variable: Op(
                "VAR_HANDLE", [], [Tensor(variable.name, (), OPAQUE)], {"shared_name": f"state{index}"}
            )
            for index, variable in enumerate(variables)
        }

    handles = handle_ops()
    ops = [Op("CALL_ONCE", [], [], {"init_subgraph_index": 1}), *handles.values()]
    for op in graph.ops:
        inputs = [handles[op.input()].output, *op.inputs[1:]] if op.kind in _ACCESSES else op.inputs
        ops.append(replace(op, inputs=inputs))

    setup = []
    for variable, handle in handle_ops().items():
        value = replace(variable, data=np.asarray(variable.initial_value), is_variable=False)
        setup += [handle, Op("ASSIGN_VARIABLE", [handle.output, value], [])]
    return [replace(graph, ops=ops), Graph(setup, [], [], "initializer")]
