"""The order in which channels go: always those that lose least for what they save."""

from dataclasses import dataclass, replace

import numpy as np

from ..graph.ir import Graph, Op
from ..samples import Batch
from ..weights import data_input, is_weighted
from .channels import FIXED, Channels, mixes_channels
from .importance import Reader, observe, without_channel
from .prices import Cycles, Prices, shares

_UNIT = 4  # the kernels are fastest on whole words
_BLOCKS = 16  # a wide layer loses more than a word at a time
_LEAST_SHARE = 1 / 4  # of a layer's channels stay, in one round


@dataclass(frozen=True, eq=False)
class _Cut:
    group: int
    numbers: list[int]
    loss: float
    saving: np.ndarray
    precisions: dict[Reader, np.ndarray]


def least_width(width: int) -> int:
    return min(width, max(_UNIT, int(width * _LEAST_SHARE) // _UNIT * _UNIT))


class Pruning:
    """Cuts are found as they are asked for. A goal has the share of time, RAM and flash that may remain."""

    def __init__(self, graph: Graph, batch: Batch, cycles: Cycles) -> None:
        self.channels = Channels(graph)
        self.prices, numbers = Prices(self.channels, batch, cycles), self.channels.numbers
        self.readers = {
            op: Reader(op, len(numbers[data_input(op)]))
            for op in filter(mixes_channels, graph.ops)
            if (numbers[data_input(op)] != FIXED).any()
        }
        if self.readers:
            observe(graph, self.readers, batch)
        self.groups = self.channels.groups()
        self._touched = [
            [
                op
                for op in graph.ops
                if any(
                    np.isin(numbers[x], group).any() for x in (*op.inputs, *op.outputs) if x and x in numbers
                )
            ]
            for group in self.groups
        ]
        self._kept = np.ones(self.channels.count, bool)
        priced = {op for ops in self._touched for op in ops} | set(filter(is_weighted, graph.ops))
        self._priced = [op for op in graph.ops if op in priced]
        self._whole = self._left = self.prices.total(self._priced, self._kept)
        self._offers: dict[int, list[_Cut]] = {}
        self._cuts: list[_Cut] = []
        self._shares = [np.ones(3)]  # after each number of cuts

    def kept_for(self, goal: np.ndarray) -> np.ndarray:
        """Whether each channel stays. They are expected to reach `goal`, unless too few can go."""
        count = 0
        while (self._shares[count] > goal).any() and (count < len(self._cuts) or self._cut_again(goal)):
            count += 1
        cuts = self._cuts[:count]
        while spared := self._best_to_spare(cuts, goal):
            cuts.remove(spared)
        return self._kept_after(cuts)

    def shares_of(self, kept: np.ndarray) -> np.ndarray:
        return shares(self.prices.total(self._priced, kept), self._whole)

    def graph(self, kept: np.ndarray) -> Graph:
        return self.channels.narrowed(kept, lambda op, inputs: self.readers[op].refit(inputs))

    def _kept_after(self, cuts: list[_Cut]) -> np.ndarray:
        kept = np.ones(self.channels.count, bool)
        kept[[number for cut in cuts for number in cut.numbers]] = False
        return kept

    def _best_to_spare(self, cuts: list[_Cut], goal: np.ndarray) -> _Cut | None:
        """The last cut may save far more than was needed, so that earlier ones can be taken back."""
        latest = {cut.group: cut for cut in cuts}.values()
        for cut in sorted(latest, key=lambda cut: -cut.loss):
            others = [other for other in cuts if other is not cut]
            if (self.shares_of(self._kept_after(others)) <= goal).all():
                return cut
        return None

    def _cut_again(self, goal: np.ndarray) -> bool:
        now = self._shares[-1]
        offers = []
        for index in range(len(self.groups)):
            if index not in self._offers:
                self._offers[index] = self._offered(index)
            for cut in self._offers[index]:
                gain = (now - shares((self._left - cut.saving).clip(min=0), self._whole))[now > goal].sum()
                offers += [(cut.loss / gain, index, cut)] if gain > 0 else []
        if not offers:
            return False
        _, chosen, cut = min(offers, key=lambda offer: offer[:2])
        self._kept[cut.numbers], self._left = False, self._left - cut.saving
        for reader, precision in cut.precisions.items():
            reader.precision = precision
        self._cuts.append(replace(cut, precisions={}))
        self._shares.append(shares(self._left, self._whole))
        changed = set(self._touched[chosen])
        self._offers = {i: cuts for i, cuts in self._offers.items() if changed.isdisjoint(self._touched[i])}
        return True

    def _offered(self, index: int) -> list[_Cut]:
        """Down to the next two round counts, since a kernel may gain only at the second."""
        group, ops, kept = self.groups[index], self._touched[index], self._kept.copy()
        unit = _UNIT * max(1, len(group) // (_UNIT * _BLOCKS))
        precisions = {self.readers[op]: self.readers[op].precision for op in ops if op in self.readers}
        before = self.prices.total(ops, kept)
        cuts, numbers, loss = [], [], 0.0
        while len(cuts) < 2 and (left := group[kept[group]]).size > least_width(len(group)):
            losses = np.zeros(self.channels.count)
            for reader, precision in precisions.items():
                np.add.at(losses, self._read_by(reader.op), reader.losses(precision))
            number = int(left[losses[left].argmin()])
            # A thin layer has less room to relearn, which the present outputs do not show.
            loss += losses[number] * (len(group) / left.size) ** 2
            kept[number], numbers = False, [*numbers, number]
            for reader in precisions:
                for position in np.flatnonzero(self._read_by(reader.op) == number).tolist():
                    precisions[reader] = without_channel(precisions[reader], position)
            if (left.size - 1) % unit == 0:
                saving = before - self.prices.total(ops, kept)
                cuts.append(_Cut(index, numbers, loss, saving, dict(precisions)))
        return cuts

    def _read_by(self, op: Op) -> np.ndarray:
        return self.channels.numbers[data_input(op)]
