"""Run one command, and save what it and its Python function cost. Linux only.

python benchmarks/timed_command.py COST.json MODULE:FUNCTION ARGUMENT...
"""

import functools
import json
import os
import pkgutil
import re
import resource
import signal
import sys
from pathlib import Path

from edgesmith.cli.main import main


def cpu_seconds() -> float:
    return sum(os.times()[:4])  # with compilers and workers


def peak_megabytes() -> int:
    """Of the largest process. Its own ru_maxrss would include the process that started it."""
    own = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text(encoding="ascii"))[0]
    return max(int(own), resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss) // 1024


def time_calls(name: str, cost: dict[str, float]) -> None:
    module, _, attribute = name.partition(":")
    owner = pkgutil.resolve_name(f"edgesmith.{module}")
    function = getattr(owner, attribute)

    @functools.wraps(function)
    def timed(*arguments: object, **options: object) -> object:
        start = cpu_seconds()
        try:
            return function(*arguments, **options)
        finally:
            cost["function"] = cpu_seconds() - start

    setattr(owner, attribute, timed)


if __name__ == "__main__":
    destination, name = Path(sys.argv.pop(1)), sys.argv.pop(1)
    cost: dict[str, float] = {}
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    if name:
        time_calls(name, cost)
    try:
        main()
    finally:
        cost |= {"command": cpu_seconds(), "megabytes": peak_megabytes()}
        destination.write_text(json.dumps(cost), encoding="utf-8")
