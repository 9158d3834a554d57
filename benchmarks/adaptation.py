"""Accuracy of a model after `adapt` has made it faster.

python benchmarks/adaptation.py MODEL DATA --speedup 2 [--new-classes] [--epochs N]
"""

import argparse
import resource
import tempfile
from pathlib import Path

import edgesmith
from edgesmith.cli.output import print_table


def cpu_minutes() -> float:
    users = (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    return sum(usage.ru_utime + usage.ru_stime for usage in map(resource.getrusage, users)) / 60


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--speedup", type=float)
    parser.add_argument("--new-classes", action="store_true")
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--output", type=Path)
    options = parser.parse_args()
    max_ms = None
    if options.speedup:
        calibration = edgesmith.open_data(options.data, "train").subset(100)
        ms = edgesmith.profile_model(options.model, calibration=calibration, least_ram=False).ms
        max_ms = round(ms / options.speedup, 3)  # the same each time, or a run could not resume
    start = cpu_minutes()
    with tempfile.TemporaryDirectory() as scratch:
        result = edgesmith.adapt_model(
            options.model,
            options.data,
            options.output or Path(scratch) / "adapted.tflite",
            new_classes=options.new_classes,
            max_ms=max_ms,
            epochs=options.epochs,
        )
    print_table(["", ">before", ">after"], result.rows())
    print(f"{result.original_ms / result.ms:.2f} times as fast, in {cpu_minutes() - start:.1f} CPU-minutes.")


if __name__ == "__main__":
    main()
