"""A streaming model's caches, kept inside it from one run to the next."""

from collections.abc import Mapping
from dataclasses import replace

from ...common.errors import EdgesmithError
from ..graph.ir import Graph, Op, Tensor
from ..importers.input_shapes import require_names
from .pins import same_levels


def with_state(graph: Graph, states: Mapping[str, str] | None) -> Graph:
    """Each named input becomes a variable that starts at zero, and takes the named output after each run."""
    if not states:
        return graph
    inputs, outputs = ({tensor.name: tensor for tensor in edge} for edge in (graph.inputs, graph.outputs))
    require_names("--state", states, inputs, "input")
    require_names("--state", states.values(), outputs, "output")
    reads, writes = [], []
    for name, source in states.items():
        earlier, later = inputs[name], outputs[source]
        _check_pair(earlier, later)
        variable = replace(earlier, name=f"{name} (state)", is_variable=True)
        reads.append(Op("READ_VARIABLE", [variable], [earlier], name=name))
        if (
            earlier.quantization
            and later.quantization
            and not same_levels(earlier.quantization, later.quantization)
        ):
            writes.append(Op("QUANTIZE", [later], [later := replace(earlier, name=source)], name=source))
        writes.append(Op("ASSIGN_VARIABLE", [variable, later], [], name=source))
    given = [tensor for tensor in graph.inputs if tensor.name not in states]
    if not given:
        raise EdgesmithError("--state leaves the model no input.", "Use it only for caches.")
    results = [tensor for tensor in graph.outputs if tensor.name not in states.values()]
    # A bare recurrent cell has no result but its state.
    return replace(graph, ops=[*reads, *graph.ops, *writes], inputs=given, outputs=results or graph.outputs)


def _check_pair(earlier: Tensor, later: Tensor) -> None:
    if (earlier.shape, earlier.dtype) != (later.shape, later.dtype):
        raise EdgesmithError(
            f"--state cannot feed {later.name!r}, which is {later.dtype}{list(later.shape)}, "
            f"to {earlier.name!r}, which is {earlier.dtype}{list(earlier.shape)}.",
            "Pair each input with the output that holds its next value.",
        )
