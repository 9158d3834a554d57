"""Reorder the branches of a graph so that large tensors are freed sooner."""

from dataclasses import replace

from ...convert.graph.ir import Graph


def hoist_shortcuts(graph: Graph) -> Graph:
    """A layer that shrinks a tensor, and is the last to read it, follows the reader before it at once.

    Such is the strided 1x1 convolution beside a residual block, whose input would wait for the whole block.
    """
    ops = list(graph.ops)
    for tensor, readers in graph.consumers().items():
        if len(readers) < 2 or tensor.is_constant or tensor.is_variable or tensor in graph.outputs:
            continue
        *_, before, last = readers
        reads_it_alone = all(each is tensor or each.is_constant for each in last.inputs if each)
        shrinks = sum(output.nbytes for output in last.outputs) < tensor.nbytes
        if before is not last and reads_it_alone and shrinks and not last.has_state:
            ops.remove(last)
            ops.insert(ops.index(before) + 1, last)
    return replace(graph, ops=ops)
