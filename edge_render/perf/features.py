"""From settings to the numbers that models see.

Times tend to be products of powers of the settings, so sizes are taken as logarithms, and pairs of them
are multiplied. Hardware works in warps, cache lines and banks, so whole numbers also show how well they
divide by two.
"""

import itertools
import unicodedata
from dataclasses import dataclass, replace

import numpy as np

from .space import GENERATORS, Rows, Space, row_count

MAX_PAIRED = 8
SAME = 0.9995  # a correlation at which a feature says nothing new


def category_key(text: str) -> str:
    return unicodedata.normalize("NFKC", text).strip().removesuffix(".").casefold()


@dataclass(frozen=True)
class Encoder:
    space: Space
    logarithmic: list[bool]  # for each numeric column, generated ones included
    kept: list[int]
    means: list[float]
    deviations: list[float]
    paired: bool = True

    @classmethod
    def fit(cls, space: Space, sample: Rows, paired: bool = True) -> "Encoder":
        """`sample` is a spread of settings. No time is needed."""
        logarithmic = [bool(column.min() > 0 and np.ptp(column) > 0) for column, _ in _numeric(space, sample)]
        encoder = cls(space, logarithmic, [], [], [], paired)
        raw = encoder._raw(sample)
        deviations = raw.std(axis=0)
        varied = np.flatnonzero(deviations > 1e-9 * np.abs(raw).max(axis=0))
        standard = (raw[:, varied] - raw[:, varied].mean(axis=0)) / deviations[varied]
        repeats = np.triu(np.abs(standard.T @ standard) / len(raw) > SAME, 1).any(axis=0)
        kept = varied[~repeats]
        # A rare category would lie far from everything if it were scaled to unit variance.
        is_flag = np.isin(raw, (0, 1)).all(axis=0)
        scales = np.where(is_flag, 0.5, deviations)
        return replace(
            encoder,
            kept=kept.tolist(),
            means=raw.mean(axis=0)[kept].tolist(),
            deviations=scales[kept].tolist(),
        )

    def __call__(self, rows: Rows) -> np.ndarray:
        return (self._raw(rows)[:, self.kept] - self.means) / self.deviations

    def _raw(self, rows: Rows) -> np.ndarray:
        features, logarithms = [np.zeros(row_count(rows))], []
        for (column, whole), logarithmic in zip(_numeric(self.space, rows), self.logarithmic, strict=True):
            features.append(np.log(np.maximum(column, 1e-30)) if logarithmic else column)
            if logarithmic:
                logarithms.append(features[-1])
            if whole is not None:
                number = np.abs(whole).clip(0, 2**52).astype(np.int64)
                features += [(number & number - 1) == 0, np.log2(np.maximum(number & -number, 1))]
        pairs = itertools.combinations(logarithms[:MAX_PAIRED] if self.paired else [], 2)
        features += [first + second for first, second in pairs]
        for parameter in self.space.parameters:
            if parameter.kind == "enum":
                texts, index = np.unique(rows[parameter.name], return_inverse=True)
                keys = np.array([category_key(text) for text in texts.tolist()])
                features += [(keys == category_key(value))[index] for value in parameter.values]
        return np.column_stack(features)


def _numeric(space: Space, rows: Rows) -> list[tuple[np.ndarray, np.ndarray | None]]:
    """Each scaled or generated column, beside its unscaled values if they are whole numbers."""
    numeric = [parameter for parameter in space.parameters if parameter.kind != "enum"]
    scaled = {parameter.name: rows[parameter.name] * parameter.scale for parameter in numeric}
    replaced = {name for function, names in space.generated if GENERATORS[function][2] for name in names}
    columns = [
        (scaled[parameter.name], rows[parameter.name] if parameter.kind == "int" else None)
        for parameter in numeric
        if parameter.name not in replaced
    ]
    for function, names in space.generated:
        columns += [(column, None) for column in GENERATORS[function][0](*(scaled[name] for name in names))]
    return columns
