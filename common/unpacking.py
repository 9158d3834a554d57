"""Limits for compressed files, whose stated sizes may be wrong. Past one, these raise ValueError."""

import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

ALWAYS_ALLOWED_BYTES = 2**30
MAX_RATIO = 200  # real pictures, scans and weights pack by far less
MAX_TAR_HEADER_BYTES = 2**20
PIECE_BYTES = 2**20


def check_ratio(path: Path, unpacked_bytes: int) -> None:
    """For a format that has no limit of its own, because large files are read piece by piece."""
    if unpacked_bytes > max(ALWAYS_ALLOWED_BYTES, MAX_RATIO * path.stat().st_size):
        raise ValueError(f"it unpacks to {unpacked_bytes:,} bytes, over {MAX_RATIO} times its size")


def member_pieces(archive: zipfile.ZipFile, member: zipfile.ZipInfo | str) -> Iterator[bytes]:
    """`ZipFile.read` unpacks all that it finds, and only then cuts that to the stated size."""
    member = archive.getinfo(member) if isinstance(member, str) else member
    # zipfile can stop deflate part way, but not bzip2 or LZMA, so those are fed a few bytes at a time.
    step = PIECE_BYTES if member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) else 64
    file: Any = archive.open(member)
    with file:
        file.MIN_READ_SIZE = step
        yield from iter(lambda: file.read(step), b"")


def read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo | str) -> bytes:
    return b"".join(member_pieces(archive, member))


def check_zip(file: Path | IO[bytes], limit_bytes: int) -> None:
    """Vet a zip, such as an .npz or a .keras file, before it is read without care."""
    with zipfile.ZipFile(file) as archive:
        if sum(member.file_size for member in archive.infolist()) > limit_bytes:
            raise ValueError(f"it unpacks to more than {limit_bytes:,} bytes")
        try:
            for member in archive.infolist():
                if member.compress_type != zipfile.ZIP_STORED:
                    for _ in member_pieces(archive, member):  # more than was stated fails the checksum
                        pass
        except (zlib.error, EOFError, RuntimeError) as error:
            raise ValueError(f"it cannot be unpacked ({error})") from error


class BoundedTarInfo(tarfile.TarInfo):
    """tarfile reads a long name or an extended header whole, however long it claims to be."""

    def _proc_member(self, archive: tarfile.TarFile) -> tarfile.TarInfo:  # tarfile's hook for subclasses
        if not self.isfile() and self.size > MAX_TAR_HEADER_BYTES:
            raise ValueError(f"one of its headers has {self.size:,} bytes")
        check_ratio(Path(str(archive.name)), self.offset + self.size)
        return super()._proc_member(archive)  # pyright: ignore[reportAttributeAccessIssue]
