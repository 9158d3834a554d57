"""Times from a command of the user's."""

import contextlib
import math
import os
import re
import shlex
import signal
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import IO

from ...common.console import warn
from ...common.errors import EdgesmithError
from .sources import Setting, Source
from .space_file import read_space
from .time_units import MILLISECONDS, UNIT

TAIL_BYTES = 2**16
NUMBER = r"(?<![\w.,])-?(?:\d+(?:[.,]\d+)?|\.\d+)(?:e[-+]?\d+)?"


class RunFailed(Exception):
    pass


class CommandSource(Source):
    """`{name}` in the command stands for a parameter. No shell is involved, so values stay one argument."""

    default_budget = 100

    def __init__(self, description: Path, command: str, timeout: float = 60, repeats: int = 3) -> None:
        self.space = read_space(description)
        self.target = self.space.target or "time"
        self.inputs = [description]
        self._timeout, self._repeats = timeout, repeats
        for parameter in self.space.parameters:
            if not parameter.values and parameter.low is None and not parameter.copies:
                raise EdgesmithError(
                    f"{description} gives no values or range for {parameter.name!r}.",
                    "Add them under 'sampling'.",
                )
            if f"{{{parameter.name}}}" not in command:
                raise EdgesmithError(
                    f"The command does not use the parameter {parameter.name!r}.",
                    f"Write {{{parameter.name}}} where its value belongs.",
                )
        try:
            self.command = shlex.split(command.replace("\\", "\\\\") if sys.platform == "win32" else command)
        except ValueError as error:
            raise EdgesmithError(f"The command cannot be read: {error}.", "Check its quotes.") from error
        self.identity = {"command": command, "parameters": [asdict(item) for item in self.space.parameters]}

    def measure(self, settings: Sequence[Setting]) -> Iterator[tuple[Setting, float]]:
        for setting in settings:
            words = filled_in(self.command or (), setting)
            try:
                _warm_up, *times = (_printed_time(self._output_of(words)) for _ in range(1 + self._repeats))
            except RunFailed as failure:
                self.last_failure = f"`{shlex.join(words)}` {failure}"
                warn(f"{self.last_failure}.")
                times = [math.nan]
            yield setting, statistics.median(times)

    def _output_of(self, words: list[str]) -> str:
        # Files, not pipes: a pipe would stay open for as long as any child of the command lives.
        with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
            process = subprocess.Popen(
                words, stdin=subprocess.DEVNULL, stdout=output, stderr=errors, start_new_session=True
            )
            try:
                status = process.wait(self._timeout)
            except subprocess.TimeoutExpired:
                raise RunFailed(f"was stopped after {self._timeout:g} s (see --timeout)") from None
            finally:
                _stop(process)
            if status:
                raise RunFailed(": ".join([f"exited with status {status}", *_tail(errors).splitlines()[-1:]]))
            return _tail(output) or _tail(errors)


def filled_in(words: Sequence[str], setting: Setting) -> list[str]:
    texts = {name: value if isinstance(value, str) else f"{value:.15g}" for name, value in setting.items()}
    return [re.sub(r"\{([^{}]+)\}", lambda name: texts.get(name[1], name[0]), word) for word in words]


def _stop(process: subprocess.Popen[bytes]) -> None:
    """End a command that is still running, with all that it started."""
    if process.poll() is None:
        if sys.platform == "win32":
            subprocess.run(
                ["taskkill", "/F", "/T", "/PID", str(process.pid)], capture_output=True, check=False
            )
        else:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _tail(file: IO[bytes]) -> str:
    file.seek(max(0, file.seek(0, os.SEEK_END) - TAIL_BYTES))
    return file.read().decode(errors="replace").strip()


def _printed_time(output: str) -> float:
    """The last number with a unit, in milliseconds; or else the only number on the last line with any."""
    output = output.lower()
    if timed := re.findall(rf"({NUMBER}) ?({UNIT})(?![\w/])", output):
        text, factor = timed[-1][0], MILLISECONDS[timed[-1][1]]
    else:
        numbers = next(
            (found for line in output.splitlines()[::-1] if (found := re.findall(NUMBER, line))), []
        )
        if len(numbers) != 1:
            raise RunFailed(
                "printed no clear time: end its output with one number, or one with a unit (12.5 ms)"
            )
        text, factor = numbers[0], 1
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        raise RunFailed(f"printed {text}, whose comma could mark decimals or thousands")
    time = float(text.replace(",", ".")) * factor
    if not 0 < time < math.inf:
        raise RunFailed(f"printed a time of {text}")
    return time
