"""Run one command, and save its peak memory and the time in its Python function. Linux only.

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
from typing import Any

from edgesmith.cli.main import main

DRAGGED_FRAMES = 10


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


def drag_and_close(window: Any) -> None:
    """Stands in for Tk's main loop, and so for the person at the window."""
    window.update()
    canvas = window.winfo_children()[0]
    canvas.event_generate("<Button-1>", x=0, y=0)
    for frame in range(1, DRAGGED_FRAMES + 1):
        canvas.event_generate("<B1-Motion>", x=20 * frame, y=0)
        window.update()
    window.destroy()


if __name__ == "__main__":
    destination, name = Path(sys.argv.pop(1)), sys.argv.pop(1)
    cost: dict[str, float] = {}
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    if sys.argv[1] == "view":
        pkgutil.resolve_name("tkinter:Tk").mainloop = drag_and_close
    if name:
        time_calls(name, cost)
    try:
        main()
    finally:
        cost["megabytes"] = peak_megabytes()
        destination.write_text(json.dumps(cost), encoding="utf-8")
