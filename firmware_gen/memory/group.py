"""Consecutive layers that run interleaved, band by band, and the bytes that are live at each step.

Take two layers A and B, each of four bands of one row of 100 bytes. A makes a tensor T. Band k of B reads
rows k - 1 to k + 1 of it. Each band runs as late as its readers allow:

    step          A0   A1   B0   A2   B1   A3   B2   B3
    T's low        0    0    0    0    0  100  100  200    the first byte that is still needed
    T's high     100  200  200  300  300  400  400  400    the end of what has been written

At most 300 bytes of T are live at once, so T becomes a ring of three rows. A tensor that outlives the group
stays whole, and `low` and `high` then tell how closely another may follow it: see `Conflict`.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from ...convert.graph.ir import Tensor
from ..layer import SAME_ADDRESS, Sweep, Variant, round_up
from ..targets.target import Target
from .storage import Storage, in_arena

Buffer = Tensor | Variant  # a variant stands for its scratch memory

REFETCH_CYCLES_PER_BYTE = 2.5  # between on-chip RAM and flash, since the weights may lie in either
CODE_CYCLES_PER_BYTE = 10  # from QSPI flash, where code stays unless it is placed


@dataclass(frozen=True)
class Conflict:
    """`second` may not start between `low` and `high` bytes after `first`, both bounds left out.

    Multiples of `period` are allowed all the same.
    """

    first: Buffer
    second: Buffer
    low: int
    high: int
    period: int | None = None


@dataclass
class _Live:
    """At step t, the bytes from low[t] up to high[t] matter. `low` has one more entry, for the end."""

    low: np.ndarray
    high: np.ndarray

    def reach(self) -> tuple[int, int] | None:
        """The first byte that ever matters, and the end of the last."""
        matters = self.low[:-1] < self.high
        return (int(self.low[:-1][matters].min()), int(self.high[matters].max())) if matters.any() else None


@dataclass
class _Access:
    layer: int
    sweep: Sweep
    starts: np.ndarray
    ends: np.ndarray
    covers_owner: bool
    period: int | None  # see Variant.overlap_period


class Group:
    """A tensor that is made and used up inside the group needs only a ring of a few rows."""

    def __init__(self, layers: Sequence[Variant], first: int, storage: Storage) -> None:
        self.layers = list(layers)
        self.first = first
        self.spends_ram = any(layer.spends_ram for layer in layers)
        self._storage = storage
        self._reads = self._accesses([layer.reads for layer in layers])
        self._writes = self._accesses([layer.writes for layer in layers])
        self.steps = self._order_steps()
        runs = np.array([layer for layer, _ in self.steps])
        self._times = [np.flatnonzero(runs == index) for index in range(len(layers))]
        self.rings: dict[Tensor, int] = {}
        self.sizes: dict[Buffer, int] = {}
        self._live: dict[Buffer, _Live] = {}
        # Tensors that only wait for a later group. The group that made each kept it clear of the others.
        self._idle: dict[Buffer, int] = {
            owner: owner.nbytes for owner in storage.waiting(first) if first and owner not in self._reads
        }
        used = [owner for owner in storage.waiting(first) if owner not in self._idle]
        for owner in dict.fromkeys([*used, *self._writes]):
            self._track_tensor(owner)
        for index, layer in enumerate(layers):
            if layer.scratch_bytes:
                self._track_scratch(layer, self._times[index])

    def cycles(self, target: Target) -> int:
        cycles = sum(layer.cycles for layer in self.layers)
        weight_bytes = sum(layer.weight_bytes for layer in self.layers)
        if weight_bytes > target.chip.data_cache.size and not target.weights_in_tcm:
            refetched = sum((layer.bands - 1) * layer.weight_bytes for layer in self.layers)
            cycles += int(refetched * REFETCH_CYCLES_PER_BYTE)
        return cycles + self.refetched_code_bytes(target) * CODE_CYCLES_PER_BYTE

    @property
    def code_bytes(self) -> int:
        """As far as they are known."""
        return joint_bytes(layer.code for layer in self.layers)

    def refetched_code_bytes(self, target: Target) -> int:
        """In one inference, because the layers push each other's code out of the instruction cache."""
        if not (miss_rate := target.chip.instruction_cache.miss_rate(self.code_bytes)):
            return 0
        return int(miss_rate * sum((layer.bands - 1) * sum(layer.code.values()) for layer in self.layers))

    @cached_property
    def peak_bytes(self) -> int:
        """What a good layout needs. Each output can grow into the room that one input leaves."""
        whole = [tensor for tensor in (*self._reads, *self._writes) if tensor not in self.rings]
        growing = [tensor for tensor in self._writes if tensor in whole]
        shrinking = [t for t in self._reads if t in whole and t not in growing and self._live[t].low[-1]]
        pairs = zip(*(sorted(part, key=lambda t: -t.nbytes) for part in (growing, shrinking)), strict=False)
        paired = {tensor for pair in pairs for tensor in pair}
        total = np.zeros(len(self.steps), np.int64)
        for buffer, live in self._live.items():
            used = np.maximum(live.high - live.low[:-1], 0)
            total += used if buffer in paired else (used > 0) * self.sizes[buffer]
        shared = np.zeros_like(total)
        for source, target, index, _ in self._overlaps():
            times, old, new = self._times[index], self._live[source], self._live[target]
            freed = np.minimum(old.low[times + 1], old.high[times]) - old.low[times]
            written = np.diff(new.high[times], prepend=0)
            shared[times] = np.maximum(shared[times], np.minimum(freed, written))
        return int((total - shared).max()) + sum(self._idle.values())

    @cached_property
    def conflicts(self) -> list[Conflict]:
        overlaps: dict[tuple[Buffer, Buffer], tuple[int, int]] = {
            (source, target): (index, period) for source, target, index, period in self._overlaps()
        }
        found: list[Conflict | None] = []
        reaches = {buffer: live.reach() for buffer, live in self._live.items()}
        buffers = dict.fromkeys([*self._storage.waiting(self.first), *self._live])
        for first, second in combinations(buffers, 2):  # a source always comes before its target
            if first not in reaches or second not in reaches:
                idle, used = (second, first) if first in reaches else (first, second)
                if reach := reaches.get(used):
                    found.append(Conflict(idle, used, -reach[1], self._idle[idle] - reach[0]))
                continue
            old, new = self._live[first], self._live[second]
            index, period = overlaps.get((first, second), (None, None))
            found.append(_conflict(first, second, old.low[:-1], old.high, new, period))
            if index is not None:
                after_reading = old.low[:-1].copy()
                after_reading[self._times[index]] = old.low[self._times[index] + 1]
                found.append(_conflict(first, second, after_reading, old.high, new, None))
        return [conflict for conflict in found if conflict]

    def _accesses(self, sweeps: list[dict[Tensor, Sweep]]) -> dict[Tensor, list[_Access]]:
        accesses: dict[Tensor, list[_Access]] = {}
        for index, by_tensor in enumerate(sweeps):
            for tensor, sweep in by_tensor.items():
                if in_arena(tensor):
                    owner, offset = self._storage.locate(tensor)
                    starts, ends = sweep.spans(self.layers[index].bands, tensor.nbytes)
                    is_whole, period = tensor.nbytes == owner.nbytes, self.layers[index].period_over(tensor)
                    access = _Access(index, sweep, starts + offset, ends + offset, is_whole, period)
                    accesses.setdefault(owner, []).append(access)
        return accesses

    def _order_steps(self) -> list[tuple[int, int]]:
        """Run each band as late as its readers allow."""
        needs: list[list[tuple[int, list[int]]]] = [[] for _ in self.layers]
        for owner, (write, *_) in self._writes.items():
            for read in self._reads.get(owner, []):
                bands_needed = np.searchsorted(write.ends, read.ends) + 1
                needs[read.layer].append((write.layer, bands_needed.tolist()))
        done = [0] * len(self.layers)
        steps: list[tuple[int, int]] = []

        def run_until(index: int, bands: int) -> None:
            for band in range(done[index], bands):
                for producer, counts in needs[index]:
                    run_until(producer, counts[band])
                steps.append((index, band))
                done[index] = band + 1

        producers = {producer for layer_needs in needs for producer, _ in layer_needs}
        sinks = [(index, layer.bands) for index, layer in enumerate(self.layers) if index not in producers]
        in_step = sorted((band / bands, index, band + 1) for index, bands in sinks for band in range(bands))
        for _, index, bands in in_step:
            run_until(index, bands)
        for index, layer in enumerate(self.layers):  # rows that nothing here reads
            run_until(index, layer.bands)
        return steps

    def _track_tensor(self, owner: Tensor) -> None:
        count, size = len(self.steps), owner.nbytes
        writes, reads = self._writes.get(owner, []), self._reads.get(owner, [])
        high = np.full(count, 0 if writes else size)
        for write in writes:
            high[self._times[write.layer]] = write.ends
        outlives = self._storage.last_use[owner] >= self.first + len(self.layers)
        low = np.full(count + 1, 0 if outlives else size)
        for access in (*writes, *reads):
            times = self._times[access.layer]
            low[times] = np.minimum(low[times], access.starts)
        if not writes:
            low[0] = 0  # the caller writes a whole input, even one that nothing reads
        live = _Live(np.minimum.accumulate(low[::-1])[::-1], np.maximum.accumulate(high))
        if writes and not outlives and all(access.covers_owner for access in reads):
            unit = math.lcm(*(access.sweep.unit or access.sweep.length for access in (*writes, *reads)))
            ring = round_up(int((live.high - live.low[:-1]).max()), unit)
            if ring < size:
                self.rings[owner] = size = ring
                live = _Live(np.zeros(count + 1, np.int64), np.full(count, ring))
        self.sizes[owner], self._live[owner] = size, live

    def _track_scratch(self, layer: Variant, times: np.ndarray) -> None:
        high = np.zeros(len(self.steps), np.int64)
        high[slice(times[0], times[-1] + 1) if layer.keeps_scratch else times] = layer.scratch_bytes
        self.sizes[layer] = layer.scratch_bytes
        self._live[layer] = _Live(np.zeros(len(high) + 1, np.int64), high)

    def _overlaps(self) -> Iterator[tuple[Tensor, Tensor, int, int]]:
        """(source, target, layer, period) where the layer may write its target over what it reads."""
        for target, (write, *_) in self._writes.items():
            layer = self.layers[write.layer]
            if len(layer.writes) > 1 or target in self.rings:
                continue
            for source, accesses in self._reads.items():
                own = [access for access in accesses if access.layer == write.layer]
                if not own or source in self.rings or not all(access.covers_owner for access in own):
                    continue
                periods = [access.period or 0 for access in own]
                in_step = all(access.sweep == write.sweep for access in own)
                if all(periods) and (in_step or SAME_ADDRESS not in periods):
                    yield source, target, write.layer, max(periods)


def joint_bytes(codes: Iterable[Mapping[str, int]]) -> int:
    """Code that several layers share counts once."""
    return sum({name: size for code in codes for name, size in code.items()}.values())


def _conflict(
    first: Buffer, second: Buffer, low: np.ndarray, high: np.ndarray, other: _Live, period: int | None
) -> Conflict | None:
    both = (low < high) & (other.low[:-1] < other.high)
    if not both.any():
        return None
    below, above = (low - other.high)[both].min(), (high - other.low[:-1])[both].max()
    return Conflict(first, second, int(below), int(above), period)
