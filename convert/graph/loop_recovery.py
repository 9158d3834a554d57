"""From a file's WHILE to the loop that it stands for: a count of steps, rows read, and rows stacked.

Converters spell these in many ways, so they are known by their values: all that follows from the
counters alone is computed for every step at once.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .evaluation import prepare
from .ir import Graph, Op, Tensor, integers
from .limits import failed_limits
from .loop import MAX_STEPS, Loop, Rows, Shared, State
from .operators.control import Values, branches
from .operators.movement import move_values
from .schema import OPAQUE

RECOVERED = "recovered"  # an option: the file has a form of this loop that tflite-micro does not run
_LARGEST_INDEX = 8  # values in a tensor of positions

Swaps = dict[Tensor, Tensor]
Fold = Callable[[Graph, Swaps], Graph]  # simplifies a graph, with other tensors for some of its inputs


def settled_branches(op: Op, fold: Fold) -> Op:
    """An IF whose constants are inside its branches."""
    operands = [op.input(index) for index in range(1, len(op.inputs))]
    computed = [index for index, tensor in enumerate(operands) if not tensor.is_constant]
    options = {}
    for key, branch in zip(("then", "else"), branches(op), strict=True):
        swaps = {inner: _bound(inner, outer) for inner, outer in zip(branch.inputs, operands, strict=True)}
        options[key] = fold(replace(branch, inputs=[branch.inputs[index] for index in computed]), swaps)
    return replace(op, inputs=[op.input(), *(operands[index] for index in computed)], options=options)


def recovered_loop(op: Op, fold: Fold) -> tuple[Op, Swaps]:
    """The operator, and the tensors that take the places of some of its outputs."""
    loop = Loop.of(op)
    unchanged = [state for state in loop.states if state.following is state.current]
    swaps = {state.last: state.first for state in unchanged}
    shared = [*loop.shared, *(Shared(state.first, state.current) for state in unchanged)]
    loop = _folded(replace(loop, states=[s for s in loop.states if s not in unchanged], shared=shared), fold)
    options = {RECOVERED: op.option(RECOVERED)}
    if loop.condition and (steps := _count_steps(loop, loop.condition)):
        options[RECOVERED] = any(_is_dynamic(inner) for inner in loop.ops)
        loop = replace(loop, steps=steps, condition=None)
        clock = _clock(loop, steps)
        loop = _with_stacks(_with_reads(loop, clock), clock, swaps)
        loop = loop.pruned({outer for outer, _ in loop.outputs})
    return loop.as_operator(op.name, **options), swaps


def without_list(op: Op) -> Op:
    """TensorFlow's lists, which only its Flex delegate runs, as the tensors that they hold."""
    if op.kind != "CUSTOM" or not op.inputs or op.input().dtype == OPAQUE:
        return op
    source, code = op.input(), op.option("custom_code")
    if code in ("FlexTensorListFromTensor", "FlexTensorListStack"):
        return Op("RESHAPE", [source, integers(source.shape)], [replace(source, data=None)], name=op.name)
    if code == "FlexTensorListGetItem":
        item = replace(source, shape=source.shape[1:], data=None)
        return Op("GATHER", op.inputs[:2], [item], name=op.name)
    return op


def _bound(inner: Tensor, outer: Tensor, is_shared: bool = True) -> Tensor:
    """A subgraph's input, with what its operand settles: an open size, a list's type, a constant's values."""
    if inner.dtype == OPAQUE:
        inner = replace(outer, name=inner.name, data=None, is_variable=False)
    if is_shared and outer.is_constant and outer.dtype == inner.dtype:
        return replace(inner, shape=outer.shape, data=outer.data)
    return inner if inner.size == outer.size else replace(inner, shape=outer.shape)


def _folded(loop: Loop, fold: Fold) -> Loop:
    swaps = {state.current: _bound(state.current, state.first, is_shared=False) for state in loop.states}
    swaps |= {shared.inner: _bound(shared.inner, shared.outer) for shared in loop.shared}
    body = fold(loop.body(), swaps)
    carried = zip(loop.states, body.outputs, strict=False)
    stacked = zip(loop.stacks, body.outputs[len(loop.states) :], strict=True)
    return replace(
        loop,
        ops=body.ops,
        states=[replace(s, current=swaps[s.current], following=following) for s, following in carried],
        shared=[Shared(s.outer, swaps[s.inner]) for s in loop.shared if not swaps[s.inner].is_constant],
        stacks=[replace(stack, row=row) for stack, row in stacked],
        condition=loop.condition and fold(loop.condition, swaps),
    )


def _is_dynamic(op: Op) -> bool:
    """tflite-micro has no lists, and takes a slice's size from the file."""
    return op.kind == "CUSTOM" or (op.kind == "SLICE" and not op.input(2).is_constant)


def _clock(loop: Loop, steps: int) -> Values:
    """For each step, the counters, and the positions and flags that the body computes from them alone."""
    producers, values = loop.body().producers(), Values()
    for state in loop.states:
        add = producers.get(state.following)
        if add and add.kind == "ADD" and state.first.is_constant and _is_counter(state.current):
            others = [tensor for tensor in add.inputs if tensor and tensor is not state.current]
            if (
                len(others) == 1
                and others[0].is_constant
                and add.option("fused_activation_function") == "NONE"
            ):
                counts = state.first.values.ravel() + np.arange(steps)[:, None] * others[0].values.ravel()
                values[state.current] = counts.astype(state.first.dtype).reshape(-1, *state.current.shape)
    return _with_results(loop.ops, values)


def _with_results(ops: list[Op], values: Values) -> Values:
    for op in ops:
        is_known = all(tensor in values or tensor.is_constant for tensor in op.inputs if tensor)
        if (
            is_known
            and all(t.size <= _LARGEST_INDEX for t in op.outputs)
            and not op.subgraphs
            and not failed_limits(op)
        ):
            operands = [t and (values[t] if t in values else t.values[None]) for t in op.inputs]
            values.update(zip(op.outputs, prepare(op)(operands), strict=True))
    return values


def _is_counter(tensor: Tensor) -> bool:
    return tensor.dtype.name in ("int32", "int64") and tensor.size <= _LARGEST_INDEX


def _count_steps(loop: Loop, condition: Graph) -> int:
    """0 if that depends on the data."""
    values = _clock(loop, MAX_STEPS + 1)
    for state in loop.states:  # such as a flag that the step before has set
        following = state.following.data if state.following.is_constant else values.get(state.following)
        if following is not None and state.first.is_constant and state.first.size == 1:
            later = np.broadcast_to(following.ravel(), MAX_STEPS + 1)[:-1]
            values[state.current] = np.append(state.first.values, later).reshape(-1, *state.current.shape)
    holds = _with_results(condition.ops, values).get(condition.outputs[0])
    return 0 if holds is None or holds[0].size != 1 else int(holds.argmin())


def _at_step(op: Op, clock: Values, step: int) -> Op:
    inputs = [replace(t, data=clock[t][step, ...]) if t in clock and t else t for t in op.inputs]
    return replace(op, inputs=inputs)


def _taken(op: Op, clock: Values, steps: int) -> list[np.ndarray] | None:
    """For each step, the positions in its first input that a gather or a slice takes."""
    if op.kind not in ("GATHER", "SLICE", "STRIDED_SLICE"):
        return None
    source, *others = filter(None, op.inputs)
    if not all(tensor in clock or tensor.is_constant for tensor in others):
        return None
    positions = np.arange(source.size, dtype=np.int32).reshape(source.shape)
    if op.kind != "GATHER":
        return [np.asarray(move_values(_at_step(op, clock, step), positions)) for step in range(steps)]
    if op.input(1) not in clock:
        return None
    gather = replace(op, outputs=[replace(op.output, dtype=positions.dtype)])
    return list(prepare(gather)([positions[None], clock[op.input(1)]])[0])


def _direction(starts: np.ndarray, row: int) -> bool | None:
    """Whether rows that start there run backwards. None if they are not each row in turn."""
    in_turn = np.arange(len(starts)) * row
    return (
        False if np.array_equal(starts, in_turn) else True if np.array_equal(starts, in_turn[::-1]) else None
    )


def _with_reads(loop: Loop, clock: Values) -> Loop:
    outers = {shared.inner: shared.outer for shared in loop.shared}
    ops, reads = [], []
    for op in loop.ops:
        source = op.optional_input(0)
        whole = source if source and source.is_constant else outers.get(source) if source else None
        taken = None
        if whole and len(op.outputs) == 1 and whole.size == loop.steps * op.output.size:
            taken = _taken(op, clock, loop.steps)
        backwards = None
        if taken and all(each.size == op.output.size for each in taken):
            rows = np.reshape(taken, (loop.steps, -1))
            backwards = _direction(rows[:, 0], op.output.size) if (np.diff(rows) == 1).all() else None
        if whole is None or backwards is None:
            ops.append(op)
        else:
            reads.append(Rows(whole, op.output, backwards))
    return replace(loop, ops=ops, reads=reads)


def _with_stacks(loop: Loop, clock: Values, swaps: Swaps) -> Loop:
    producers = loop.body().producers()
    for state in loop.states:
        update = producers.get(state.following)
        written = update and _written_row(loop, state, update, clock)
        if not written:
            continue
        row, starts = written
        others = [each for each in loop.states if each is not state]
        if state.current.dtype == OPAQUE and not starts.any():  # a list of one, which keeps the last row
            last = swaps[state.last] = replace(row, name=state.last.name, shape=(1, *row.shape), data=None)
            blank = replace(last, data=np.zeros(last.shape, last.dtype))
            loop = replace(loop, states=[*others, State(blank, replace(row, data=None), row, last)])
            continue
        if (backwards := _direction(starts, row.size)) is None:
            continue
        whole = state.last
        if whole.dtype == OPAQUE:
            whole = replace(row, name=whole.name, shape=(loop.steps, *row.shape), data=None)
        stacked = replace(loop, states=others, stacks=[*loop.stacks, Rows(whole, row, backwards)])
        remaining = stacked.pruned({outer for outer, _ in stacked.outputs}).body()
        if whole.size == loop.steps * row.size and state.current not in remaining.tensors():
            loop, swaps[state.last] = stacked, whole
    return loop


def _written_row(loop: Loop, state: State, update: Op, clock: Values) -> tuple[Tensor, np.ndarray] | None:
    """If `update` puts one row into the state: that row, and where each step's comes to lie."""
    steps = np.arange(loop.steps)
    if update.option("custom_code") == "FlexTensorListSetItem" and update.input() is state.current:
        index, row = update.input(1), update.input(2)
        places = index.values.item() + 0 * steps if index.is_constant else clock.get(index)
        return None if places is None else (row, places.ravel() * row.size)
    if update.kind == "DYNAMIC_UPDATE_SLICE" and update.input() is state.current and update.input(2) in clock:
        row, shape = update.input(1), state.current.shape
        corners = np.clip(clock[update.input(2)], 0, np.subtract(shape, row.shape))
        is_one_piece = np.ravel_multi_index(np.subtract(row.shape, 1), shape) == row.size - 1
        return (row, np.asarray(np.ravel_multi_index(tuple(corners.T), shape))) if is_one_piece else None
    if update.kind != "CONCATENATION" or update.option("axis") != 0:
        return None
    # Slices of the state around the row.
    producers, parts = loop.body().producers(), list(filter(None, update.inputs))
    cuts = {t: op for t in parts if (op := producers.get(t)) and op.optional_input(0) is state.current}
    rows = [tensor for tensor in parts if tensor not in cuts]
    taken = [_taken(op, clock, loop.steps) or [] for op in cuts.values()]
    if len(rows) != 1 or not cuts or not all(taken):
        return None
    row, size = rows[0], state.current.size
    # Each cut is one piece, so its first position and its size say all.
    if any(each.size and each.flat[-1] - each.flat[0] != each.size - 1 for cut in taken for each in cut):
        return None
    spans = [tuple(np.array([(x.flat[0] if x.size else -1, x.size) for x in cut]).T) for cut in taken]
    match parts.index(row), spans:
        case 1, [(first, before), (second, after)] if len(parts) == 3:
            stays = (
                (first <= 0) & (before + row.size + after == size) & ((second == size - after) | (after == 0))
            )
            return (row, before) if stays.all() else None
        case position, [(first, kept)] if (kept == size - row.size).all():  # the earlier rows move along
            if (first == (row.size if position else 0)).all():
                return row, (steps if position else steps[::-1]) * row.size
    return None
