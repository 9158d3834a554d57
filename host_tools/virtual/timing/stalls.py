"""Cycles that memory adds to a run of blocks: cache misses and unaligned loads."""

from array import array
from collections.abc import Iterable, Sequence

import numpy as np

from ....firmware_gen.targets.board import BoardSpec
from ....firmware_gen.targets.cores import CORTEX_M7
from .addresses import MAX_TERMS, REGISTERS, Stream, Symbol
from .cache import LINE_BITS, MEGABYTE_BITS, Buses, Cache
from .ledger import CORE, Ledger

LOAD, STORE, FETCH = range(3)
RECORD_WORDS = len(REGISTERS)  # a block's record in the trace: these, then the stack words that it needs
_FORBIDDEN = 1 << 40  # the cost of an unaligned access that the core refuses

# A stream's row: its origin, kind, first distance and count of them; its terms; its cost at each alignment.
_ORIGIN, _KIND, _FIRST, _COUNT, _POSITIONS = range(5)
_FACTORS = _POSITIONS + MAX_TERMS
_MISALIGNMENT = _FACTORS + MAX_TERMS
_STREAM_WIDTH = _MISALIGNMENT + 4


class UnalignedError(Exception):
    """A block made a multiple or floating-point access off a word boundary."""

    def __init__(self, block: int) -> None:
        self.block = block


class MemoryStalls:
    """Blocks are numbered in the order in which they are added."""

    def __init__(self, board: BoardSpec) -> None:
        self.buses = buses = Buses(board)
        data, instructions = board.chip.data_cache, board.chip.instruction_cache
        self.data_cache = Cache(data.size, data.ways, buses)
        self.instruction_cache = Cache(instructions.size, instructions.ways, buses)
        self._is_cached = np.zeros(1 << (32 - MEGABYTE_BITS), bool)
        self._is_cached[list(buses.megabytes)] = True
        self._blocks = array("q")  # for each: first stream, streams, words in its record
        self._streams = array("q")
        self._distances = array("q")

    def add(self, start: int, end: int, streams: Sequence[Stream]) -> range:
        """Returns the words above the stack pointer that the block's record must hold."""
        slots = [slot for stream in streams for (kind, slot), _ in stream.terms if kind == "stack"]
        window = range(min(slots), max(slots) + 1) if slots else range(0)
        first = len(self._streams) // _STREAM_WIDTH
        if self._is_cached[start >> MEGABYTE_BITS]:
            self._add_row(start, FETCH, range(0, end - start, 2), [], [0] * 4)
        for stream in streams:
            terms = [(_position(symbol, window), factor) for symbol, factor in stream.terms]
            touched = [at + access.width * n for at, access in stream.accesses for n in range(access.count)]
            self._add_row(stream.origin, int(stream.is_store), touched, terms, _misalignment_costs(stream))
        self._blocks.extend((first, len(self._streams) // _STREAM_WIDTH - first, RECORD_WORDS + len(window)))
        return window

    def record_bytes(self, block: int) -> int:
        return 4 * self._blocks[3 * block + 2]

    def cycles(
        self, blocks: np.ndarray, trace: np.ndarray, ledger: Ledger | None = None
    ) -> tuple[int, float]:
        """(unaligned, missed) cycles. `trace` has the record of each block, and of the one that follows."""
        first, counts, record_words = np.frombuffer(self._blocks, np.int64).reshape(-1, 3)[blocks].T
        table = np.frombuffer(self._streams, np.int64).reshape(-1, _STREAM_WIDTH)
        streams = _ranges(first, counts)
        records = np.repeat(np.cumsum(record_words) - record_words, counts)
        origins = table[streams, _ORIGIN]
        for term in range(MAX_TERMS):
            origins += trace[records + table[streams, _POSITIONS + term]] * table[streams, _FACTORS + term]
        origins &= 0xFFFFFFFF
        unaligned = table[streams, _MISALIGNMENT + (origins & 3)]
        if unaligned.max(initial=0) >= _FORBIDDEN:
            raise UnalignedError(int(np.repeat(blocks, counts)[unaligned.argmax()]))
        cached = self._is_cached[origins >> MEGABYTE_BITS]
        owners = None
        if ledger is not None:
            owners = np.repeat(blocks, counts)
            ledger.add(CORE, owners, unaligned)
            owners = owners[cached]
        if not cached.any():
            return int(unaligned.sum()), 0.0
        rows = table[streams[cached], :_POSITIONS]
        return int(unaligned.sum()), self._missed(rows, origins[cached], owners, ledger)

    def _missed(
        self, streams: np.ndarray, origins: np.ndarray, owners: np.ndarray | None, ledger: Ledger | None
    ) -> float:
        cycles, fetches = 0.0, streams[:, _KIND] == FETCH
        for cache, its in ((self.instruction_cache, fetches), (self.data_cache, ~fetches)):
            kinds, first, counts = streams[its, _KIND:].T
            distances = np.frombuffer(self._distances, np.int64)[_ranges(first, counts)]
            addresses = (np.repeat(origins[its], counts) + distances) & 0xFFFFFFFF
            real = self._is_cached[addresses >> MEGABYTE_BITS]
            run = (addresses >> LINE_BITS << 1 | np.repeat(kinds == STORE, counts))[real]
            moves_on = np.diff(run, prepend=-1) != 0
            run = run[moves_on]
            if ledger is None or owners is None:
                cycles += cache.stall(run.tolist())
                continue
            stalls = np.array(cache.each_stall(run.tolist()))
            blocks = np.repeat(owners[its], counts)[real][moves_on]
            megabytes = run >> (1 + MEGABYTE_BITS - LINE_BITS)
            for megabyte in np.unique(megabytes[stalls > 0]).tolist():
                there = megabytes == megabyte
                ledger.add(self.buses.megabytes[megabyte][0], blocks[there], stalls[there])
            cycles += float(stalls.sum())
        return cycles

    def _add_row(
        self, origin: int, kind: int, touched: Iterable[int], terms: list[tuple[int, int]], costs: list[int]
    ) -> None:
        probes = _probes(touched)
        positions, factors = zip(*terms, *[(0, 0)] * (MAX_TERMS - len(terms)), strict=True)
        factors = [factor & 0xFFFFFFFF for factor in factors]
        self._streams.extend(
            (origin & 0xFFFFFFFF, kind, len(self._distances), len(probes), *positions, *factors)
        )
        self._streams.extend(costs)
        self._distances.extend(probes)


def _probes(touched: Iterable[int]) -> list[int]:
    """The fewest of these distances that reach the same lines, wherever the pointer stands."""
    probes: list[int] = []
    for distance in sorted(set(touched)):
        if len(probes) > 1 and distance - probes[-2] <= 1 << LINE_BITS:
            probes.pop()
        probes.append(distance)
    return probes


def _position(symbol: Symbol, window: range) -> int:
    """In the trace, from the start of the block's record."""
    kind, number = symbol
    return (
        number + {"entry": 0, "stack": RECORD_WORDS - window.start, "exit": RECORD_WORDS + len(window)}[kind]
    )


def _misalignment_costs(stream: Stream) -> list[int]:
    """Cycles, for each value of the two lowest bits of the stream's first address."""
    costs = [0] * 4
    for distance, access in stream.accesses if stream.is_exact else ():
        if access.must_align and access.is_conditional:
            continue  # it may be skipped for that very reason
        cost = _FORBIDDEN if access.must_align else 0 if access.is_store else CORTEX_M7.unaligned_load_cycles
        for low_bits in range(4) if cost and access.width > 1 else ():
            costs[low_bits] += cost * bool((low_bits + distance) % access.width)
    return costs


def _ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """range(start, start + count) for each pair, joined."""
    return np.repeat(starts - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())
