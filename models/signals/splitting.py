"""Which samples are held back for validation, and how often the others are drawn."""

import numpy as np

from ...common.console import warn
from ...common.errors import EdgesmithError

USUAL_SHARE = 0.1
FEWEST_OF_A_CLASS = 3


def hold_back(groups: np.ndarray, classes: np.ndarray, share: float | None, seed: int) -> np.ndarray:
    """About `share` of each class, in whole groups: parts of one recording would give each other away.

    A class is never left without samples to train on.
    """
    share = USUAL_SHARE if share is None else share
    if not 0 <= share <= 0.5:
        raise EdgesmithError(f"The validation share is {share}.", "Give a share from 0 to 0.5.")
    counts = np.zeros((groups.max() + 1, classes.max() + 1), np.int64)
    np.add.at(counts, (groups, classes), 1)
    totals = counts.sum(axis=0)
    held, is_held = np.zeros_like(totals), np.zeros(len(counts), bool)
    for group in np.random.default_rng(seed).permutation(len(counts)) if share else ():
        own = counts[group] > 0
        shortfall = share - (held + counts[group] / 2)[own] / totals[own]
        is_wanted = shortfall.sum() > 0 or not held[own].all()
        if is_wanted and (held + counts[group] < totals)[own].all():
            held, is_held[group] = held + counts[group], True
    return is_held[groups]


def warn_of_untested(labels: list[str], classes: np.ndarray, is_held: np.ndarray, group: str) -> None:
    untested = [labels[number] for number in np.setdiff1d(classes, classes[is_held])] if labels else []
    if not is_held.any():
        warn(f"No whole {group} can be spared for validation, so the result is not measured. Add more.")
    elif untested:
        warn(f"No whole {group} of {', '.join(untested[:8])} can be spared, so validation leaves that out.")


def check_classes(labels: list[str], classes: np.ndarray, data: object, noun: str, hint: str) -> None:
    """`hint` says what to do about a single class."""
    counts = np.bincount(classes, minlength=len(labels))
    if len(labels) < 2:
        raise EdgesmithError(
            f"{data} has only one class.", f"Give one folder for each of two or more. {hint}"
        )
    if counts.min() < FEWEST_OF_A_CLASS:
        raise EdgesmithError(
            f"The class {labels[counts.argmin()]!r} in {data} has only {counts.min()} {noun}.",
            f"Training needs at least {FEWEST_OF_A_CLASS} of each class, and does well from about 100.",
        )


def draws(rows: np.ndarray, classes: np.ndarray, count: int, seed: int) -> np.ndarray:
    """One epoch of `count` of `rows`, in which a class with a quarter of the samples gets half the draws."""
    shares = np.sqrt(np.bincount(classes[rows]))
    rng = np.random.default_rng(seed)
    return np.concatenate(
        [
            np.resize(rng.permutation(rows[classes[rows] == number]), int(np.ceil(count * share)))
            for number, share in enumerate(shares / shares.sum())
            if share
        ]
    )
