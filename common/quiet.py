"""Keeps TensorFlow's logs, which native code writes straight to the process's streams, off the screen."""

import logging
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path

from .console import stderr
from .errors import needs_extra

LOG_SWITCH = "EDGESMITH_FRAMEWORK_LOGS"


@contextmanager
def quietly(extra: str) -> Iterator[None]:
    """Notes and progress still show. A missing framework becomes the command that installs `extra`."""
    with ExitStack() as stack:
        stack.enter_context(needs_extra(extra))
        if not os.environ.get(LOG_SWITCH):
            os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
            _keep_console(stack)
            for descriptor in (1, 2):
                _silence(stack, descriptor)
            stack.enter_context(redirect_stdout(_SINK))
            stack.enter_context(redirect_stderr(_SINK))
            stack.enter_context(warnings.catch_warnings(action="ignore"))
            stack.callback(logging.disable, logging.root.manager.disable)
            logging.disable()
        yield


# Stays open, because logging handlers made during an import hold on to it.
_SINK = Path(os.devnull).open("w", encoding="utf-8")  # noqa: SIM115


def _keep_console(stack: ExitStack) -> None:
    stream = stderr.file
    stream.flush()
    if stream is sys.__stderr__:
        stream = stack.enter_context(os.fdopen(os.dup(2), "w", encoding=stderr.encoding, errors="replace"))
    stack.callback(setattr, stderr, "file", stderr._file)
    stderr.file = stream


def _silence(stack: ExitStack, descriptor: int) -> None:
    sys.stdout.flush()
    saved = os.dup(descriptor)
    stack.callback(os.close, saved)
    stack.callback(os.dup2, saved, descriptor)
    os.dup2(_SINK.fileno(), descriptor)
