"""The plot of error against measurements."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from ...common.errors import EdgesmithError, needs_extra
from ...common.files import staged


def check_plot_path(path: Path, predictor: Path) -> None:
    if path.suffix.lower() not in (".png", ".svg", ".pdf") or path.resolve() == predictor.resolve():
        raise EdgesmithError(
            f"The plot cannot be written as {path}.", "Give it a .png, .svg or .pdf of its own."
        )


def plot_curve(curve: Sequence[Mapping[str, float]], path: Path) -> None:
    with needs_extra("render"):
        from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 3.4), layout="constrained")
    axes = figure.subplots()
    counts = [point["measurements"] for point in curve]
    for name in ("mean", "median"):
        axes.plot(counts, [100 * point[f"{name}_error"] for point in curve], marker="o", label=name)
    axes.set(xlabel="measurements", ylabel="held-out relative error (%)", ylim=(0, None))
    axes.grid(alpha=0.3)
    axes.legend()
    with staged(path) as draft:
        figure.savefig(draft)
