"""Tell an example's files from ones that the user has edited since."""

import hashlib
import re
from collections.abc import Iterable
from pathlib import Path

from ...common.files import protect_users_file, write_file

RECORD = ".edgesmith-example"  # a fingerprint a line
LAS_DATE_END = 94
# Releases up to 0.2.0 kept no record, and always wrote these.
UNRECORDED = (
    b"ed803b23c003cf68",
    b"a52396a3d63af00a",
    b"07ef27ff53ae720e",
    b"a74ca52acc9d293e",
    b"b63bb6b41bc4d290",
)


def protect_edits(folder: Path, files: Iterable[Path], force: bool) -> None:
    record = folder / RECORD
    known = record.read_bytes().split() if record.is_file() else UNRECORDED
    for path in files:
        protect_users_file(path, force, lambda content: _fingerprint(content) in known)


def record_files(folder: Path, files: Iterable[Path]) -> None:
    write_file(folder / RECORD, b"\n".join(_fingerprint(path.read_bytes()) for path in files))


def _fingerprint(content: bytes) -> bytes:
    """Leaves out what differs between two runs: dates, random GUIDs and the order of IFC's sets."""
    if content.startswith(b"LASF"):
        content = content[LAS_DATE_END:]
    elif content.startswith(b"ISO-10303"):
        content = re.sub(rb"FILE_NAME.*|\('[\w$]{22}'|\(#[#\d,]+\)", _in_order, content)
    return hashlib.sha256(content).hexdigest()[:16].encode()


def _in_order(match: re.Match[bytes]) -> bytes:
    return b"".join(sorted(re.findall(rb"#\d+", match[0])))
