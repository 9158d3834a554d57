"""The tables and constants with which the templates print a front end as C."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...common.preprocessing import TensorLike, quantize
from . import integer_tables
from .float_features import LEAST_ENERGY, LOG_FACTORS, band_filters, dct_matrix, taper
from .recipe import AudioRecipe

Table = tuple[str, str]  # a C type, and the values
LOG_TERMS = 6


@dataclass(frozen=True)
class FrontEndCode:
    recipe: AudioRecipe
    tensor: TensorLike
    real_values: Callable[[np.ndarray], np.ndarray]  # of integer features

    bits = integer_tables

    @property
    def constants(self) -> integer_tables.IntegerTables:
        return integer_tables.integer_tables(self.recipe)

    @property
    def stages(self) -> list[int]:
        """The length of the transforms after each stage. An odd power of two starts with pairs."""
        points = self.recipe.fft // 2
        return [points >> shift for shift in range(0, points.bit_length() - 1, 2)][::-1]

    @property
    def bins(self) -> int:
        return int(np.flatnonzero(band_filters(self.recipe).any(axis=1)).max(initial=0)) + 1

    @property
    def log_offset(self) -> float:
        return max(self.recipe.log_offset, LEAST_ENERGY)

    @property
    def output_step(self) -> float:
        return LOG_FACTORS[self.recipe.log] * self.recipe.scale / (self.tensor.scale or 1)

    @property
    def output_zero(self) -> float:
        return self._in_steps(self.recipe.offset)

    @property
    def output_limits(self) -> list[float]:
        limits = np.array([self._in_steps(limit) for limit in self.recipe.clip])
        if self.tensor.scale:
            limits = limits.clip(np.iinfo(self.tensor.dtype).min, np.iinfo(self.tensor.dtype).max)
        return limits.tolist()

    @cached_property
    def tables(self) -> dict[str, Table]:
        points = self.recipe.fft // 2
        turns = -2 * np.pi * np.arange(points * 3 // 4) / points
        parting = -np.pi * (np.arange(points // 2 + 1) / points + 0.5)
        own = self._integer_tables if self.recipe.integer else self._float_tables
        return {"order": _whole(np.argsort(_decimated(np.arange(points))))} | own(turns, parting)

    def _in_steps(self, real: float) -> float:
        return real / self.tensor.scale + self.tensor.zero_point if self.tensor.scale else real

    def _float_tables(self, turns: np.ndarray, parting: np.ndarray) -> dict[str, Table]:
        recipe = self.recipe
        filters = [np.trim_zeros(band, "b") for band in band_filters(recipe).T]
        weights = [np.trim_zeros(band, "f") for band in filters]
        tables = {
            "taper": _float_pairs(_in_pairs(taper(recipe) / 2)),  # parting the transform doubles each bin
            "turns": _float_pairs(np.stack([np.cos(turns), np.sin(turns)], -1)),
            "parting_turns": _float_pairs(np.stack([np.cos(parting), np.sin(parting)], -1)),
            "first_bins": _whole(
                [len(band) - len(used) for band, used in zip(filters, weights, strict=True)]
            ),
            "widths": _whole([len(used) for used in weights]),
            "weights": _floats(np.concatenate([*weights, [0]])),
        }
        if recipe.log != "none":
            tables["log_terms"] = _floats(_log_terms())
        if recipe.coefficients:
            tables["dct"] = _floats(dct_matrix(recipe).ravel())
        return tables

    def _integer_tables(self, turns: np.ndarray, parting: np.ndarray) -> dict[str, Table]:
        constants = self.constants
        values = quantize(self.real_values(np.arange(integer_tables.LARGEST_FEATURE + 1)), self.tensor)
        values = values[: np.flatnonzero(values != values[-1]).max(initial=0) + 2]  # the rest are saturated
        tables = {
            "taper": _integer_pairs(_in_pairs(constants.taper)),
            "turns": _integer_pairs(integer_tables.turns(turns)),
            "parting_turns": _integer_pairs(integer_tables.turns(parting)),
            "widths": _whole(constants.widths),
            "weights": ("int16_t", _listed(np.stack([constants.falling, constants.rising], -1))),
            "log_corrections": _whole(constants.log_corrections),
            "values": ("value_t", _listed(values) if self.tensor.scale else _floats(values)[1]),
        }
        return tables | ({"gains": ("int16_t", _listed(constants.gains))} if self.recipe.pcan else {})


def _decimated(points: np.ndarray) -> np.ndarray:
    """In the order in which a transform in place takes them."""
    radix = min(len(points), 4)
    return points if radix == 1 else np.concatenate([_decimated(points[at::radix]) for at in range(radix)])


def _log_terms() -> np.ndarray:
    """Of ln(1 + t) / t, lowest first."""
    span = (math.sqrt(0.5) - 1, math.sqrt(2) - 1)
    series = np.polynomial.Chebyshev.interpolate(lambda t: np.log1p(t) / t, LOG_TERMS - 1, span)
    return series.convert(kind=np.polynomial.Polynomial).coef


def _in_pairs(values: np.ndarray) -> np.ndarray:
    return np.pad(values, (0, len(values) % 2)).reshape(-1, 2)


def _listed(values: np.ndarray) -> str:
    return ", ".join(map(str, values.ravel().tolist()))


def _whole(values: np.ndarray | list[int]) -> Table:
    return f"{np.min_scalar_type(max(values))}_t", _listed(np.asarray(values))


def _floats(values: np.ndarray) -> Table:
    return "float", ", ".join(f"{value!s}f" for value in values.astype(np.float32))


def _float_pairs(pairs: np.ndarray) -> Table:
    return "pair", ", ".join(f"{{{first!s}f,{second!s}f}}" for first, second in pairs.astype(np.float32))


def _integer_pairs(pairs: np.ndarray) -> Table:
    return "pair", ", ".join(map(hex, pairs.astype("<i2").view("<u4").ravel().tolist()))
