"""Open IFC files."""

import zipfile
import zlib
from pathlib import Path
from typing import Any

import ifcopenshell

from ....common.errors import EdgesmithError
from ....common.unpacking import read_member

MAX_IFC_BYTES = 2**30
IFC_SUFFIXES = (".ifc", ".ifczip")


def open_ifc(path: Path) -> Any:
    """The parsed file. Keep it while any of its entities is in use: one that outlives it ends the process."""
    # IfcOpenShell's own reader refuses a byte-order mark. What is not UTF-8 can only be in names.
    text = _contents(path).decode("utf-8-sig", errors="replace").strip()
    if not text.startswith("ISO-10303-21"):
        raise EdgesmithError(f"{path} is not an IFC file.", "Export the design as IFC 2X3, 4 or 4X3 (.ifc).")
    if "END-ISO-10303-21" not in text[-4096:]:
        raise EdgesmithError(f"{path} is cut short.", "Export or copy it again.")
    try:
        model = ifcopenshell.file.from_string(text)
        model.by_type("IfcElement")
    except (ifcopenshell.Error, RuntimeError) as error:
        raise EdgesmithError(
            f"{path} cannot be read: its header is damaged or its schema unknown.",
            "Export the design as IFC 2X3, 4 or 4X3.",
        ) from error
    return model


def _contents(path: Path) -> bytes:
    if path.suffix.lower() != ".ifczip":
        _check_size(path, path.stat().st_size)
        return path.read_bytes()
    try:
        with zipfile.ZipFile(path) as archive:
            member = max(
                archive.infolist(), key=lambda info: (info.filename.lower().endswith(".ifc"), info.file_size)
            )
            _check_size(path, member.file_size)
            return read_member(archive, member)
    except (zipfile.BadZipFile, zlib.error, RuntimeError, ValueError) as error:
        raise EdgesmithError(f"{path} is not a zipped IFC file.", "Export or copy it again.") from error


def _check_size(path: Path, size: int) -> None:
    if size > MAX_IFC_BYTES:
        raise EdgesmithError(f"{path} holds over 1 GiB of IFC.", "Export one discipline or wing at a time.")
