"""The rewrites, in the order that they run."""

from collections.abc import Sequence
from dataclasses import replace

from ..building import integers
from ..graph.folding import simplify
from ..graph.ir import Graph, Op, map_subgraphs, substitute
from . import fusion, int8_forms, layout, norms, pins, ranks, recurrence
from .driver import rewrite, rewrite_throughout
from .functions import name_activations
from .integer_types import with_int32, without_input_casts

TIDYING = [*layout.RULES, *fusion.RULES, pins.drop_repeated_pin]


def tidy(graph: Graph) -> Graph:
    """What is good for a float model too."""
    return with_output_names(_tidied(simplify(graph)), graph)


def _tidied(graph: Graph) -> Graph:
    in_cells = [recurrence.bias_into_term, recurrence.sum_as_one_layer]
    graph = map_subgraphs(graph, lambda inner: _tidied(rewrite(inner, in_cells)))
    tidied = recurrence.reverse_in_loops(rewrite(graph, TIDYING))
    return rewrite(name_activations(tidied), TIDYING)


def prepare_for_int8(graph: Graph) -> Graph:
    """`graph` has been through `tidy`."""
    return with_output_names(_in_int8_forms(with_int32(without_input_casts(graph))), graph)


def _in_int8_forms(graph: Graph) -> Graph:
    prepared = norms.restate_layer_norms(map_subgraphs(graph, _in_int8_forms))
    prepared = rewrite(prepared, [norms.sum_of_squares, norms.scale_direction])
    prepared = rewrite(prepared, TIDYING)  # first, or gains that could be folded become layers
    return rewrite(prepared, [*TIDYING, *int8_forms.RULES, recurrence.any_as_maximum])


def prepare_for_float(graph: Graph) -> Graph:
    """`graph` has been through `tidy`. tflite-micro's limits on shapes hold in float too."""
    rules = [layout.plain_reshape, ranks.fewer_dimensions, ranks.fewer_operands, recurrence.any_as_maximum]
    return with_output_names(rewrite_throughout(with_int32(graph), rules), graph)


def with_output_names(graph: Graph, original: Graph) -> Graph:
    return named_outputs(graph, [tensor.name for tensor in original.outputs])


def named_outputs(graph: Graph, names: Sequence[str]) -> Graph:
    """An output that is also an input, or another output, needs a copy to bear a name of its own."""
    renamed, ops, outputs = {tensor: tensor for tensor in graph.inputs}, list(graph.ops), []
    for tensor, name in zip(graph.outputs, names, strict=True):
        named = renamed.setdefault(tensor, tensor if tensor.name == name else replace(tensor, name=name))
        if named.name != name:
            named = replace(tensor, name=name)
            copy = Op(
                "RESHAPE", [tensor, integers(tensor.shape)], [named], {"new_shape": list(tensor.shape)}, name
            )
            ops += [] if tensor.is_constant else [copy]
        outputs.append(named)
    return substitute(
        replace(graph, ops=ops, outputs=outputs), {x: y for x, y in renamed.items() if x is not y}
    )
