"""Holds Ctrl-C back until the weights are between two steps."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def held_interrupt(hold: bool) -> Iterator[threading.Event]:
    """The first Ctrl-C sets the event, and is raised when the block ends. A second is raised at once."""
    pressed = threading.Event()
    is_ours = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if not (hold and is_ours and threading.current_thread() is threading.main_thread()):
        yield pressed
        return

    def remember(*_: object) -> None:
        pressed.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)

    signal.signal(signal.SIGINT, remember)
    try:
        yield pressed
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    if pressed.is_set():
        raise KeyboardInterrupt
