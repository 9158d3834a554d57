"""Random graphs with loops and branches."""

from edgesmith.convert.graph.ir import Graph
from edgesmith.convert.graph.loop import Loop, Rows, Shared, State
from support.graphs import GraphBuilder


def inside(b, build):
    """The operators that `build` adds, taken out of the graph, and its result."""
    start = len(b.ops)
    result = build()
    ops, b.ops[start:] = b.ops[start:], []
    return ops, result


def recurrent(b, x, steps, backwards):
    """A simple recurrent layer with a computed bias. Returns its last state and its sequence."""
    units = b.pick(3, 4, 8)
    row, state = b.like(x, (1, x.size // steps)), b.tensor((1, units))
    first, bias = b.pick(b.constant, b.input)(state.shape, like=state), b.input(state.shape)
    inner_bias = b.like(bias)
    ops, following = inside(
        b,
        lambda: b.op("ADD", [b.add(b.dense(row, units), inner_bias), b.dense(state, units)], b.like(state)),
    )
    last, sequence = b.like(state), b.like(state, (1, steps, units))
    loop = Loop(
        ops,
        [State(first, state, following, last)],
        [Rows(x, row, backwards)],
        [Shared(bias, inner_bias)],
        [Rows(sequence, following, backwards and b.pick(True, False))],
        steps,
    )
    b.ops.append(loop.as_operator(f"recurrent{len(b.ops)}"))
    return last, sequence


def stacked_loops(seed):
    b = GraphBuilder(seed, ("int8", "int16", "float32")[seed % 3])
    steps = b.pick(1, 5, 8, 32)
    _, sequence = recurrent(b, b.input((1, steps, b.pick(3, 4, 9))), steps, seed % 4 == 3)
    last, sequence = recurrent(b, sequence, steps, seed % 5 == 4)
    return b.graph(last, sequence) if seed % 2 else b.graph(b.dense(last, 3))


def halving(seed):
    """Halves its input until all of it is below 0.3, so the data decides the steps; inside is a branch."""
    b = GraphBuilder(seed, "float32")
    x, current = b.input((2, 3)), b.tensor((2, 3))

    def scalar(value):
        tensor = b.constant(())
        tensor.data[...] = value
        return tensor

    def exceeds(kind, bound):
        return b.op("GREATER", [b.reduce(kind, current, (0, 1)), scalar(bound)], b.tensor((), "bool"))

    def branch(kind, value):
        given = b.like(x)
        ops, result = inside(b, lambda: b.binary(kind, given, scalar(value)))
        return Graph(ops, [given], [result])

    tests, flag = inside(b, lambda: exceeds("REDUCE_MAX", 0.3))
    options = {"then": branch("MUL", 0.5), "else": branch("SUB", 0.25)}
    ops, following = inside(b, lambda: b.op("IF", [exceeds("SUM", 1.0), current], b.like(x), **options))
    loop = Loop(ops, [State(x, current, following, b.like(x))], condition=Graph(tests, [current], [flag]))
    b.ops.append(loop.as_operator("halving"))
    return b.graph()


def branches(b):
    """Small networks, one of which streams; the weights of a dense layer are an operand, as in real files."""
    x, flag = b.input((1, 16, 8, 4)), b.input((), "bool")
    output, weights = b.tensor((1, 5)), b.weights((5, 8))

    def branch(wide):
        given, matrix = b.like(x), b.like(weights)

        def build():
            y = b.conv(b.conv(given, 32) if wide else given, 8)
            return b.op("FULLY_CONNECTED", [b.reduce("MEAN", y, (1, 2)), matrix, None], b.like(output))

        ops, result = inside(b, build)
        return Graph(ops, [given, matrix], [result])

    b.op("IF", [flag, x, weights], output, **{"then": branch(True), "else": branch(False)})
    return b.graph()
