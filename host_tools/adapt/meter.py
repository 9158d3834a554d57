"""Time, RAM and flash of a model, as `profile` gives them, against the user's limits."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from ...convert.graph.ir import Graph
from ...firmware_gen import operators
from ...firmware_gen.compiler import variants
from ...firmware_gen.image.build import TooLittleFlashError, TooLittleRamError
from ...firmware_gen.targets.board import DEFAULT_BOARD, BoardSpec, load_board
from ...firmware_gen.targets.target import target_for
from ..profile.measure import estimate_graph

_ROOMY_FLASH_BYTES = 64 << 20


class Meter:
    def __init__(
        self, board: str | Path, max_ms: float | None, max_ram: int | None, max_flash: int | None
    ) -> None:
        self.board, self.max_ram = board, max_ram
        self.target = target_for(chip=load_board(board).chip)
        self.limits = np.array([limit or np.inf for limit in (max_ms, max_ram, max_flash)])

    def use(self, graph: Graph) -> np.ndarray:
        """Milliseconds, RAM and flash of one build: the fastest within the RAM, or else the smallest."""
        try:
            return self._use_on(self.board, graph)
        except (TooLittleRamError, TooLittleFlashError) as error:
            # A model that the budget will shrink need not fit the board yet.
            index = 1 if isinstance(error, TooLittleRamError) else 2
            if np.isinf(self.limits[index]):
                raise
            evk = load_board(DEFAULT_BOARD)
            use = self._use_on(replace(evk, flash=replace(evk.flash, size=_ROOMY_FLASH_BYTES)), graph)
            if use[index] <= self.limits[index]:
                raise
            return use

    def _use_on(self, board: str | Path | BoardSpec, graph: Graph) -> np.ndarray:
        profile = estimate_graph(graph, board, self.max_ram)
        return np.array([profile.ms, profile.ram_bytes, profile.flash_bytes])

    def cycles(self, graph: Graph) -> float:
        """The planner's figure for each layer's fastest kernel."""
        layers = operators.prepare(graph).ops
        return sum(min(variant.cycles for variant in variants(op, self.target)) for op in layers)

    def exceeded(self, use: np.ndarray) -> list[str]:
        options = ("--max-ms {:g}", "--max-ram {:.0f}", "--max-flash {:.0f}")
        return [
            text.format(limit)
            for text, limit, used in zip(options, self.limits, use, strict=True)
            if used > limit
        ]

    @staticmethod
    def describe(use: np.ndarray) -> str:
        return f"{use[0]:.4g} ms (estimated), {use[1]:,.0f} bytes of RAM and {use[2]:,.0f} of flash"
