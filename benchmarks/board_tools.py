"""`monitor` and `validate` beside the scripts that they replace. Linux only.

uv run python benchmarks/board_tools.py [--log-mb 1000] [--model M.tflite --data DATA]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import tty
from pathlib import Path

from command_inputs import log, results

COMMAND = [sys.executable, "-m", "edgesmith.cli"]

# What people write to read such a log: the same counts and median, a line at a time.
PLAIN_LOG_SCRIPT = r"""
import collections, re, statistics, sys
times, classes = [], collections.Counter()
timed, detected = re.compile(r"Inference time: (\d+) us"), re.compile(r"Detected: (.*) \((\d+)%\)")
for line in open(sys.argv[1]):
    if match := timed.search(line):
        times.append(int(match[1]))
    elif match := detected.search(line):
        classes[match[1]] += 1
print(classes, statistics.median(times))
"""
# Accuracy alone, from tflite-micro's interpreter.
TFLM_SCRIPT = """
import sys
from pathlib import Path
from edgesmith.common.data import open_data
from edgesmith.convert.loading import load_graph
from edgesmith.tasks.task import Task
from tflite_micro.python.tflite_micro import runtime
picture = Task.of(load_graph(sys.argv[1])).picture
interpreter = runtime.Interpreter.from_file(sys.argv[1], arena_size=1 << 22)
data = open_data(Path(sys.argv[2])).subset(1000)
for batch in picture.batches(data, 64):
    for sample in picture.encode(batch)[0]:
        interpreter.set_input(sample, 0)
        interpreter.invoke()
        interpreter.get_output(0).argmax()
"""


def launch(command: list[object]) -> subprocess.Popen[bytes]:
    return subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def finish(title: str, process: subprocess.Popen[bytes], start: float) -> None:
    _, status, usage = os.wait4(process.pid, 0)
    wall, cpu = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    verdict = "" if status == 0 else "  FAILED"
    print(f"{title:<44} {wall:7.2f} s {cpu:7.2f} s CPU {usage.ru_maxrss / 1024:6.0f} MB{verdict}", flush=True)


def timed(title: str, *command: object) -> None:
    finish(title, launch(list(command)), time.perf_counter())


def time_logs(folder: Path, megabytes: int) -> None:
    log(folder, megabytes)
    timed(f"monitor --log, {megabytes} MB", *COMMAND, "monitor", "--log", folder / "board.log")
    timed("a plain Python script", sys.executable, "-c", PLAIN_LOG_SCRIPT, folder / "board.log")


def time_fast_line(folder: Path, count: int = 100_000) -> None:
    """Through a pseudo-terminal, as fast as the monitor takes it while it prints and records."""
    board_end, host_end = os.openpty()
    tty.setraw(host_end)
    data, record = results(count), folder / "results.csv"
    process = launch(
        [*COMMAND, "monitor", "--port", os.ttyname(host_end), "--count", count, "--record", record]
    )
    while not record.exists():
        time.sleep(0.1)
    time.sleep(1)
    start = time.perf_counter()
    with open(board_end, "wb", closefd=False) as line:
        line.write(data)
    finish(f"monitor --port, {len(data) / 1e6:.0f} MB", process, start)
    print(f"  all {count:,} results, at {len(data) * 10 / (time.perf_counter() - start) / 1e6:.0f} Mbaud")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--log-mb", type=int, default=100)
    parser.add_argument("--model", help="a .tflite for validate")
    parser.add_argument("--data", help="pictures for validate")
    arguments = parser.parse_args()
    if data := arguments.data:
        timed("validate", *COMMAND, "validate", arguments.model, "--data", data, "--limit", 1000)
        timed("tflite-micro", sys.executable, "-c", TFLM_SCRIPT, arguments.model, data)
    with tempfile.TemporaryDirectory() as folder:
        time_logs(Path(folder), arguments.log_mb)
        time_fast_line(Path(folder))


if __name__ == "__main__":
    main()
