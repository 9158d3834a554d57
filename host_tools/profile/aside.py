"""A call in another Python process. Unlike multiprocessing, it does not run the user's script again."""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

Result = TypeVar("Result")

_PROGRAM = "import pickle, sys; pickle.dump(pickle.load(sys.stdin.buffer)(), sys.stdout.buffer)"


@contextmanager
def started_aside(call: Callable[[], Result]) -> Iterator[Callable[[], Result]]:
    """Yield the function that waits for the result. A call that failed there is made here, with its error."""
    with tempfile.TemporaryFile() as request:  # a pipe would hold us up until the other has started
        pickle.dump(call, request)
        request.seek(0)
        with subprocess.Popen(
            [sys.executable, "-P", "-c", _PROGRAM],
            stdin=request,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        ) as process:

            def result() -> Result:
                with suppress(EOFError, pickle.UnpicklingError):
                    return pickle.loads(process.communicate()[0])
                return call()

            try:
                yield result
            finally:
                process.kill()
