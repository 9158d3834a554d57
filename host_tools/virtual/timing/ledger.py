"""Cycles by block and by cause, for a profile."""

import numpy as np

CORE = "core"  # any other cause is a memory that the core waited for


class Ledger:
    def __init__(self) -> None:
        self.cycles: dict[str, np.ndarray] = {}  # for each cause, by the block's number

    def add(self, cause: str, blocks: np.ndarray, cycles: np.ndarray) -> None:
        before = self.cycles.get(cause, np.zeros(0))
        total = np.bincount(blocks, cycles, len(before)).astype(float)
        total[: len(before)] += before
        self.cycles[cause] = total
