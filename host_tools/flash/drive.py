"""Copying an image to the drive that DAPLink shows."""

import os
import string
import time
from pathlib import Path

from ...common.errors import EdgesmithError

MARKER, FAILURE = "DETAILS.TXT", "FAIL.TXT"
REMOUNT_SECONDS = 20
POLL_SECONDS = 0.1


def find_drive() -> Path:
    if os.name == "nt":
        mounts = [Path(f"{letter}:/") for letter in string.ascii_uppercase[3:]]
    else:
        places = ("Volumes/*", "media/*", "media/*/*", "run/media/*/*")
        mounts = [mount for place in places for mount in Path("/").glob(place)]
    drives = [mount for mount in mounts if _is_daplink(mount)]
    if len(drives) != 1:
        found = f"Several DAPLink drives are mounted: {', '.join(map(str, drives))}." if drives else ""
        raise EdgesmithError(found or "No DAPLink drive is mounted.", "Name the board's drive: --drive PATH.")
    return drives[0]


def copy_to_drive(data: bytes, drive: Path) -> None:
    """DAPLink programs the file, drops the drive and brings it back, with FAIL.TXT if it failed."""
    if not _is_daplink(drive):
        raise EdgesmithError(
            f"{drive} is not a DAPLink drive: it has no {MARKER}.",
            "Name the board's drive, such as RT1060-EVK.",
        )
    copy = drive / "firmware.bin"
    with copy.open("wb") as file:  # in place: DAPLink reads the sectors as they are written
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    deadline = time.monotonic() + REMOUNT_SECONDS
    while time.monotonic() < deadline and (_exists(copy) or not _is_daplink(drive)):
        time.sleep(POLL_SECONDS)
    if _exists(drive / FAILURE):
        reason = " ".join((drive / FAILURE).read_text(encoding="ascii", errors="replace").split())
        raise EdgesmithError(
            f"DAPLink reports: {reason}", "Reconnect the board and try again, or use --probe."
        )


def _is_daplink(drive: Path) -> bool:
    return _exists(drive / MARKER)


def _exists(path: Path) -> bool:
    """False too for a drive that is forbidden, or half-way through remounting."""
    return os.path.exists(path)  # noqa: PTH110
