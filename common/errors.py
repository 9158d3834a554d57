"""The one error type."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

# What an extra's wheels link to and a bare Debian lacks. The loader names only the first that is absent.
SYSTEM_PACKAGES = {"scan": "libusb-1.0-0 libegl1 libgl1"}


class EdgesmithError(Exception):
    """A failure that the user can act on: what went wrong, then what to do next."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.cause} {self.remedy}"


def refuse_newer(version: int, newest_known: int, subject: object) -> None:
    """Stop before a stored format from a later release is misread."""
    if version > newest_known:
        raise EdgesmithError(f"{subject} was written by a newer edgesmith.", "Upgrade edgesmith.")


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a failed import inside the block into the command that installs `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise EdgesmithError(
            f"This needs the '{extra}' extra, and {error.name} is not installed.",
            f'In a clone, run: uv sync --inexact --extra {extra} (or: pip install ".[{extra}]"). '
            f'Without one: pip install "edgesmith[{extra}] @ git+URL"',
        ) from error
    except ImportError as error:
        library = re.search(r"(\S+): cannot open shared object file", str(error))
        if not library:
            raise
        packages = SYSTEM_PACKAGES.get(extra)
        raise EdgesmithError(
            f"The '{extra}' extra needs the system library {library[1]}, which is not installed.",
            f"On Debian or Ubuntu, run: sudo apt-get install {packages}"
            if packages
            else "Install it with your system's package manager.",
        ) from error
