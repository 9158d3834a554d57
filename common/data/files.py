"""DATA as files: folders and archives, and the pictures in them."""

import gzip
import itertools
import lzma
import os
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..console import progress
from ..errors import EdgesmithError
from ..pictures import PICTURE_SUFFIXES
from ..unpacking import BoundedTarInfo, check_ratio, read_member
from .source import Source, Split, choose_split, split_in, split_named

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
MAX_FILES = 5_000_000
MAX_FILE_BYTES = 512 * 2**20

# Formats that cannot be read are listed too, so that they are refused by name and not passed over.
_PICTURE_SUFFIXES = (*PICTURE_SUFFIXES, ".jfif", ".heic", ".heif", ".avif")
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, lzma.LZMAError, EOFError)

Folder = tuple[str, ...]


class Member(NamedTuple):
    """A file in a folder or in an archive."""

    container: Path
    parts: tuple[str, ...]
    size: int = 0
    handle: tarfile.TarInfo | zipfile.ZipInfo | None = None

    @property
    def label(self) -> str:
        return str(self.container.joinpath(*self.parts))


def is_archive(name: str) -> bool:
    return name.lower().endswith(ARCHIVE_SUFFIXES)


def is_picture(name: str) -> bool:
    return name.lower().endswith(_PICTURE_SUFFIXES)


def list_members(path: Path, split: Split) -> list[Member]:
    """The files under `path`. A folder of nothing but archives stands for their contents."""
    if path.is_file() and not is_archive(path.name):
        return [Member(path.parent, (path.name,))]
    archives = [path]
    if path.is_dir():
        members = _limited(path, _walk(path))
        archives = [path / member.parts[0] for member in members if is_archive(member.parts[0])]
        archives = [archive for archive in archives if archive.is_file()]
        if not archives or any(is_picture(member.parts[-1]) for member in members):
            return members
    named = {split_in(archive.name) for archive in archives}
    if None not in named:  # the names tell which archives need not be opened
        chosen = choose_split(split, named)
        archives = [archive for archive in archives if split_in(archive.name) == chosen]
    with progress(f"Listing {path.name}", len(archives)) as advance:
        members = []
        for archive in archives:
            members += _limited(archive, _list_archive(archive))
            advance(1)
    return members


def read_members(members: Sequence[Member]) -> Iterator[bytes]:
    """Each archive is read forwards, so a compressed one is unpacked once."""
    for container, group in itertools.groupby(members, lambda member: member.container):
        if container.is_dir():
            for member in group:
                path = container.joinpath(*member.parts)
                _check_size(member, path.stat().st_size)
                yield path.read_bytes()
            continue
        with _open_archive(container) as archive:
            for member in group:
                _check_size(member, member.size)
                yield _extract(archive, member)


class ClassedFiles(Source):
    """Files whose class is the first folder in which their paths differ, unless they have other labels."""

    def __init__(self, members: list[Member], split: Split, has_classes: bool = True) -> None:
        plain = _with_plain_part_names(members)
        named_like_parts = _classes_named_like_parts(plain) if has_classes else set()
        parts = [_split_of(member, named_like_parts) for member in plain]
        self.split = choose_split(split, set(parts))
        self.members = [member for member, part in zip(members, parts, strict=True) if part == self.split]
        self.count = len(self.members)
        chosen = [member for member, part in zip(plain, parts, strict=True) if part == self.split]
        classes = _classes_of(chosen, named_like_parts) if has_classes else None
        if classes is not None:
            self.class_names = sorted(set(classes))
            if all(name.isdecimal() for name in self.class_names):
                self.class_names.sort(key=int)
            index = {name: position for position, name in enumerate(self.class_names)}
            self.targets = np.array([index[name] for name in classes], np.int64)

    def read(self, indices: np.ndarray) -> Iterator[tuple[str, bytes]]:
        chosen = [self.members[index] for index in indices]
        return zip((member.label for member in chosen), read_members(chosen), strict=True)


class PictureFiles(ClassedFiles):
    holds_pictures = True


def _classes_named_like_parts(members: list[Member]) -> set[Folder]:
    """Beside `bus` and `car`, a folder of pictures called `train` is a class."""
    siblings: dict[Folder, list[Folder]] = {}
    for folder in {member.parts[:-1] for member in members} - {()}:
        siblings.setdefault(folder[:-1], []).append(folder)
    classes = set()
    for folders in siblings.values():
        named = [folder for folder in folders if split_named(folder[-1])]
        classes.update(named if 2 * len(named) <= len(folders) else ())
    return classes


def _with_plain_part_names(members: list[Member]) -> list[Member]:
    """`training_set` beside `test_set`, each holding class folders, means `train` beside `test`."""
    siblings: dict[Folder, set[str]] = {}
    for folder in {member.parts[:-2] for member in members}:
        for depth, name in enumerate(folder):
            siblings.setdefault(folder[:depth], set()).add(name)
    divided = {parent for parent, names in siblings.items() if len(set(map(split_in, names)) - {None}) > 1}

    def plain(member: Member) -> Member:
        parts = member.parts
        above = ((parts[:at] in divided and split_in(name)) or name for at, name in enumerate(parts[:-2]))
        return member._replace(parts=(*above, *parts[-2:]))

    return list(map(plain, members)) if divided else members


def _split_of(member: Member, classes: set[Folder]) -> Split | None:
    folder = member.parts[:-1]
    for name in folder[:-1] if folder in classes else folder:
        if part := split_named(name):
            return part
    return split_in(member.container.name) if member.handle else None


def _without_parts(folder: Folder, classes: set[Folder]) -> Folder:
    return (*(name for name in folder if not split_named(name)), *(folder[-1:] if folder in classes else ()))


def _classes_of(members: list[Member], classes: set[Folder]) -> list[str] | None:
    folders = [_without_parts(member.parts[:-1], classes) for member in members]
    distinct = set(folders)
    if distinct == {()}:
        stems = [member.container.name.split(".")[0] for member in members]  # cats.zip, dogs.zip
        return stems if len(set(stems)) > 1 and not any(map(split_in, stems)) else None
    if len(distinct) == 1:
        return [folders[0][-1]] * len(members)
    levels = zip(*distinct, strict=False)
    shared = len(list(itertools.takewhile(lambda names: len(set(names)) == 1, levels)))
    if any(len(folder) == shared for folder in distinct):
        classed = [folder for folder in distinct if len(folder) > shared]
        stray = next(member for member, folder in zip(members, folders, strict=True) if len(folder) == shared)
        raise EdgesmithError(
            f"{stray.label} lies beside class folders such as '{min(classed)[shared]}', not in one.",
            "Move it into its class's folder, or out of the data.",
        )
    return [folder[shared] for folder in folders]


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def _walk(root: Path) -> Iterator[Member]:
    visited = set()
    for folder, subfolders, files in os.walk(root, followlinks=True):
        place = Path(folder)
        if place.resolve() in visited:  # a link back to a folder above
            subfolders.clear()
            continue
        visited.add(place.resolve())
        subfolders[:] = sorted(name for name in subfolders if not _is_hidden(name))
        parents = place.relative_to(root).parts
        yield from (Member(root, (*parents, name)) for name in sorted(files) if not _is_hidden(name))


@contextmanager
def _open_archive(path: Path) -> Iterator[tarfile.TarFile | zipfile.ZipFile]:
    try:
        if path.suffix.lower() == ".zip":
            with zipfile.ZipFile(path) as archive:
                check_ratio(path, sum(entry.file_size for entry in archive.infolist()))
                yield archive
        else:
            with tarfile.open(path, tarinfo=BoundedTarInfo) as archive:
                yield archive
    except ValueError as error:
        raise EdgesmithError(f"The archive {path} is not read: {error}.", "Pack it again.") from error
    except _DAMAGE as error:
        raise EdgesmithError(
            f"The archive {path} is damaged or cut short.", "Download or pack it again."
        ) from error


def _list_archive(path: Path) -> Iterator[Member]:
    with _open_archive(path) as archive:
        if isinstance(archive, zipfile.ZipFile):
            entries = sorted(archive.infolist(), key=lambda entry: entry.filename)
            files = ((entry.filename, entry.file_size, entry) for entry in entries if not entry.is_dir())
        else:
            files = ((entry.name, entry.size, entry) for entry in archive if entry.isfile())
        for name, size, handle in files:
            parts = tuple(part for part in name.replace("\\", "/").split("/") if part not in ("", "."))
            if parts and not any(map(_is_hidden, parts)):
                yield Member(path, parts, size, handle)


def _extract(archive: tarfile.TarFile | zipfile.ZipFile, member: Member) -> bytes:
    if isinstance(archive, zipfile.ZipFile):
        assert isinstance(member.handle, zipfile.ZipInfo)
        try:
            return read_member(archive, member.handle)
        except (RuntimeError, NotImplementedError) as error:
            raise EdgesmithError(
                f"{member.label} is encrypted or packed in an unusual way.", "Unpack the archive first."
            ) from error
    assert isinstance(member.handle, tarfile.TarInfo)
    file = archive.extractfile(member.handle)
    assert file is not None
    return file.read()


def _limited(path: Path, members: Iterator[Member]) -> list[Member]:
    listed = list(itertools.islice(members, MAX_FILES + 1))
    if len(listed) > MAX_FILES:
        raise EdgesmithError(f"{path} holds more than {MAX_FILES:,} files.", "Give a part of it.")
    return listed


def _check_size(member: Member, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise EdgesmithError(
            f"{member.label} has {size:,} bytes; the limit is {MAX_FILE_BYTES:,}.", "Remove it from the data."
        )
