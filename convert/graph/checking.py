"""The verdict on a whole graph: what is not supported is refused, with every reason."""

from dataclasses import dataclass

from ...common.errors import EdgesmithError
from .folding import simplify
from .hybrid import is_hybrid
from .ir import Graph, Op
from .limits import failed_limits
from .operators.definition import ANY

MAX_LISTED = 8


@dataclass(frozen=True)
class Problem:
    op: Op
    reasons: list[str]


def find_problems(graph: Graph) -> list[Problem]:
    """Of a graph that `folding.simplify` has been through."""
    return [Problem(op, reasons) for op in graph.ops if (reasons := failed_limits(op))]


def check_graph(graph: Graph) -> Graph:
    """The graph with its constants folded, or a refusal."""
    if graph.checked:
        return graph
    graph = simplify(graph)
    if problems := find_problems(graph):
        raise refusal(graph, problems)
    for tensor in (*graph.inputs, *graph.outputs):
        if tensor.dtype.name not in ANY or not tensor.size:
            raise EdgesmithError(
                f"In {graph.name}, {tensor.name!r} is {tensor.dtype}{list(tensor.shape)}.",
                f"Export the model with inputs and outputs that are not empty, of {', '.join(ANY)}.",
            )
    graph.checked = True
    return graph


def refusal(graph: Graph, problems: list[Problem]) -> EdgesmithError:
    ops = [problem.op for problem in problems]
    if hybrid := next(filter(is_hybrid, ops), None):
        return EdgesmithError(
            f"{graph.name} is a hybrid (dynamic-range) model: layer {hybrid.name!r} has quantized weights "
            "and float inputs, which microcontrollers do not run.",
            "Restate it in int8: edgesmith convert MODEL -o int8.tflite --calibration DATA",
        )
    layers: dict[tuple[str, ...], list[Op]] = {}
    for problem in problems:
        layers.setdefault((problem.op.kind, *problem.reasons), []).append(problem.op)
    lines = [
        f"  {first.name!r} ({kind}){f' and {len(others)} more' if others else ''}: {' '.join(reasons)}"
        for (kind, *reasons), (first, *others) in list(layers.items())[:MAX_LISTED]
    ]
    count = f"{len(problems)} layer{'s' * (len(problems) > 1)}"
    return EdgesmithError(
        "\n".join([f"{graph.name} has {count} that cannot be compiled:", *lines]),
        "Replace them in the source model and convert it again. `edgesmith inspect` lists every layer, "
        "and docs/operators.md what is supported.",
    )
