"""DICOM series, through pydicom: one file a slice, or many slices in one file."""

import struct
import warnings
from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO, cast

import numpy as np

from ...common.console import track, warn
from ...common.errors import EdgesmithError, needs_extra
from ..volume import Contents, check_shape, make_affine
from .request import Request
from .slices import MAX_FILES, SliceFile

with needs_extra("render"):
    import pydicom
    from pydicom.encaps import get_frame
    from pydicom.errors import InvalidDicomError
    from pydicom.filereader import read_dataset
    from pydicom.pixels.utils import pixel_array

SAME_PLACE_MM = 1e-3
EVEN = 0.05  # of the spacing: headers round their positions
WIDEST_GAP = 10  # times the usual spacing; beyond it there is too little to interpolate from
DEFLATED = "1.2.840.10008.1.2.1.99"
JPEG_FAMILY = "1.2.840.10008.1.2.4."
JPEG_FRAME_MARKS = {*range(0xC0, 0xD0), 0xF7} - {0xC4, 0xC8, 0xCC}  # 0xF7 is that of JPEG-LS


@dataclass(frozen=True, eq=False)
class Slice:
    file: SliceFile
    index: int | None  # within a file of many
    series: str
    title: str
    shape: tuple[int, int]
    axes: np.ndarray  # [world, along a row or down a column], in mm a pixel
    position: np.ndarray
    slope: float
    intercept: float
    order: tuple[float, ...]  # among slices at the same place


def read_dicom(path: Path, files: list[SliceFile], request: Request, member: str | None = None) -> Contents:
    """With `member`, the series is the one that this file belongs to."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # pydicom remarks on every value that bends the standard
        own = next((item.series for file in files if file.name == member for item in _slices_in(file)), None)
        slices = [item for file in files for item in _slices_in(file, own)]
        series = _chosen_series(path, slices, request, member)
        normal = np.cross(series[0].axes[:, 0], series[0].axes[:, 1])
        normal /= np.linalg.norm(normal)
        series = _chosen_frame(path, series, normal, request)
        check_shape((len(series), *series[0].shape), str(path))
        voxels = _rescaled_pixels(series)
    positions = np.array([item.position for item in series])
    voxels, pace = _evenly_spaced(path, voxels, positions, normal)
    # With a tilted gantry the pace is not along the normal, and the affine keeps that shear.
    return voxels, make_affine(np.column_stack([series[0].axes, pace]), positions[0])


def _slices_in(file: SliceFile, series: str | None = None) -> list[Slice]:
    """With `series`, a file of another is passed over, whatever is wrong with it."""
    with file.open() as content:
        head = content.read(132)
        if head[128:] != b"DICM":
            if not head.startswith((b"\x08\x00", b"\x02\x00")):  # old files lack the mark
                return []
            content.seek(0)
        meta = read_dataset(cast(BinaryIO, content), False, True, stop_when=lambda tag, *_: tag.group != 2)
        if meta.get("TransferSyntaxUID") == DEFLATED:  # pydicom would unpack all of it, however large
            if series is not None:
                return []
            raise EdgesmithError(f"{file.name} is deflated DICOM.", "Unpack it first: dcmconv +te IN OUT")
        content.seek(0)
        try:
            header = pydicom.dcmread(content, stop_before_pixels=True, force=True)
        except InvalidDicomError:
            return []
    if "Rows" not in header or header.get("SamplesPerPixel", 1) != 1:  # a report, an index or a screenshot
        return []
    if series not in (None, header.get("SeriesInstanceUID", "")):
        return []
    count = int(header.get("NumberOfFrames") or 1)
    if count > MAX_FILES:
        raise ValueError(f"{file.name} states {count:,} frames")
    check_shape((max(count, 2), header.Rows, header.Columns), file.name)
    return [_slice(file, header, index, count) for index in range(count)]


def _slice(file: SliceFile, header: Any, index: int, count: int) -> Slice:
    groups = [*header.get("PerFrameFunctionalGroupsSequence", [])[index : index + 1]]
    groups += header.get("SharedFunctionalGroupsSequence", [])
    places = [
        element.value[0] for group in groups for element in group if element.VR == "SQ" and element.value
    ]
    detectors = header.get("DetectorInformationSequence", [])[:1]  # where SPECT states its place

    def value(keyword: str, default: Any) -> Any:
        found = (place.get(keyword) for place in (*places, header, *detectors))
        return next((item for item in found if item not in (None, "")), default)

    directions = np.array(value("ImageOrientationPatient", (1, 0, 0, 0, 1, 0)), float).reshape(2, 3)
    normal = np.cross(directions[0], directions[1])
    between_rows, between_columns = map(float, value("PixelSpacing", (1, 1)))
    position = np.array(value("ImagePositionPatient", (0, 0, 0)), float)
    number = float(value("InstanceNumber", 0))
    gap = float(value("SpacingBetweenSlices", value("SliceThickness", 1))) or 1
    if count > 1 and "PerFrameFunctionalGroupsSequence" not in header:
        offsets = value("GridFrameOffsetVector", None)  # of a radiotherapy dose
        position += normal * (float(offsets[index]) - float(offsets[0]) if offsets else index * gap)
    elif value("ImagePositionPatient", None) is None:
        position += normal * float(value("SliceLocation", (number + index) * gap))
    return Slice(
        file=file,
        index=index if count > 1 else None,
        series=str(header.get("SeriesInstanceUID", "")),
        title=f"{header.get('SeriesNumber') or ''} {header.get('SeriesDescription') or ''}".strip(),
        shape=(header.Rows, header.Columns),
        axes=directions.T * (between_columns, between_rows),
        position=position,
        slope=float(value("RescaleSlope", value("DoseGridScaling", 1))),
        intercept=float(value("RescaleIntercept", 0)),
        order=(
            float(value("TemporalPositionIdentifier", 0)),
            float(value("AcquisitionNumber", 0)),
            number,
            index,
        ),
    )


def _chosen_series(path: Path, slices: list[Slice], request: Request, member: str | None) -> list[Slice]:
    """A scout view may share its series' identifier, but not the direction or size of its slices."""
    kinds: dict[tuple[str, tuple[int, int]], list[list[Slice]]] = defaultdict(list)
    for item in slices:
        alike = kinds[item.series, item.shape]
        stack = next((stack for stack in alike if np.allclose(stack[0].axes, item.axes, atol=2e-3)), None)
        if stack is None:
            alike.append([item])
        else:
            stack.append(item)
    stacks = [stack for alike in kinds.values() for stack in alike if len(stack) > 1]
    if member:
        stacks = [stack for stack in stacks if any(item.file.name == member for item in stack)]
    if not stacks:
        found = f"{len(slices)} DICOM slices, of which no two are of one series" if slices else "no slices"
        raise EdgesmithError(f"{path} holds {found}.", "Give a folder or zip of grey DICOM or TIFF slices.")
    if request.dataset:
        wanted = request.dataset.strip().casefold()
        named = [
            stack
            for stack in stacks
            if wanted
            in (stack[0].series, stack[0].title.casefold(), *stack[0].title.casefold().split(" ", 1))
        ]
    else:
        named = list(stacks)
    named.sort(key=len, reverse=True)
    if len(named) == 1 or (named and len(named[1]) <= 3 < len(named[0])):  # the others are scout views
        return named[0]
    stacks.sort(key=lambda stack: stack[0].title)
    titles_differ = len({stack[0].title for stack in stacks}) == len(stacks)
    shown = "; ".join(
        f"{stack[0].title if titles_differ else stack[0].series} ({len(stack)} slices)" for stack in stacks
    )
    raise EdgesmithError(
        f"{path} holds these series: {shown}.", "Name one with --dataset, or name one of its files."
    )


def _chosen_frame(path: Path, series: list[Slice], normal: np.ndarray, request: Request) -> list[Slice]:
    """One slice for each place, by rising place. Time steps or echoes repeat the places."""
    series = sorted(series, key=lambda item: item.position @ normal)
    firsts = np.flatnonzero(np.diff([item.position @ normal for item in series]) > SAME_PLACE_MM) + 1
    places = [
        sorted((series[index] for index in part), key=lambda item: item.order)
        for part in np.split(np.arange(len(series)), firsts)
    ]
    frame = request.frame_of(min(map(len, places)), path)
    if len({len(place) for place in places}) > 1 and any(
        len({item.order for item in place}) > 1 for place in places
    ):
        raise EdgesmithError(
            f"{path} has more slices at some places than at others, so its scans would be mixed.",
            "Put the files of one scan in a folder of their own.",
        )
    return [place[frame] for place in places]


def _rescaled_pixels(series: list[Slice]) -> np.ndarray:
    """In the scanner's units, such as Hounsfield's: 16-bit where that loses nothing."""

    @lru_cache(1)
    def dataset(file: SliceFile) -> Any:
        with file.open() as content:
            whole = pydicom.dcmread(content, force=True)
        if "TransferSyntaxUID" not in whole.file_meta:
            whole.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian  # pyright: ignore[reportAttributeAccessIssue]
        return whole

    voxels = np.empty((len(series), *series[0].shape), np.int16)
    for z, item in track(enumerate(series), "Reading slices", len(series)):
        _check_jpeg(dataset(item.file), item)
        stored = pixel_array(dataset(item.file), index=item.index)
        values = stored * np.float32(item.slope) + np.float32(item.intercept)
        if voxels.dtype == np.int16 and not np.array_equal(values, values.astype(np.int16)):
            voxels = voxels.astype(np.float32)
        voxels[z] = values
    return voxels


def _check_jpeg(whole: Any, item: Slice) -> None:
    """A decoder believes the size inside the JPEG, and GDCM may abort the program if the header's differs."""
    if not whole.file_meta.TransferSyntaxUID.startswith(JPEG_FAMILY):
        return
    count = int(whole.get("NumberOfFrames") or 1)
    if _jpeg_shape(get_frame(whole.PixelData, item.index or 0, number_of_frames=count)) != (*item.shape, 1):
        raise ValueError(f"the JPEG in {item.file.name} is not of the size that its header states")


def _jpeg_shape(frame: bytes) -> tuple[int, ...] | None:
    """Rows, columns and components. Pillow would refuse those of over 8 bits."""
    if not frame.startswith(b"\xff\xd8"):  # JPEG 2000
        start = frame.find(b"\xff\x4f\xff\x51")
        right, bottom, left, top, components = struct.unpack_from(">8x4I16xH", frame, max(start, 0))
        return bottom - top, right - left, components
    at = 2
    while at + 10 < len(frame):
        if frame[at + 1] in JPEG_FRAME_MARKS:
            return struct.unpack_from(">HHB", frame, at + 5)
        is_filler = frame[at + 1] == 0xFF
        at += 1 if is_filler else 2 + int.from_bytes(frame[at + 2 : at + 4], "big")
    return None


def _evenly_spaced(
    path: Path, voxels: np.ndarray, positions: np.ndarray, normal: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The voxels, interpolated if their slices are not evenly spaced, and the move from one to the next."""
    heights, span = (positions - positions[0]) @ normal, positions[-1] - positions[0]
    gaps = np.diff(heights)
    usual = float(np.median(gaps))
    if np.abs(positions - positions[0] - np.outer(heights / heights[-1], span)).max() > max(usual, 1) / 2:
        raise EdgesmithError(
            f"The slices of {path} are not in line with each other.", "Put the files of one scan in a folder."
        )
    if np.abs(heights - np.linspace(0, heights[-1], len(heights))).max() <= EVEN * usual:
        return voxels, span / len(gaps)
    if gaps.max() > WIDEST_GAP * usual:
        raise EdgesmithError(
            f"{path} has a gap of {gaps.max():.3g} mm among slices {usual:.3g} mm apart.",
            "Copy the missing slices, or keep only those on one side of the gap.",
        )
    fine = float(np.quantile(gaps, 0.25))  # one odd gap, where two runs meet, must not multiply the slices
    count = round(heights[-1] / max(fine, usual / WIDEST_GAP)) + 1
    check_shape((count, *voxels.shape[1:]), str(path))
    warn(
        f"The slices of {path} are {gaps.min():.3g} to {gaps.max():.3g} mm apart, "
        f"and were interpolated to {heights[-1] / (count - 1):.3g} mm."
    )
    even = np.empty((count, *voxels.shape[1:]), voxels.dtype)
    for z, place in enumerate(
        np.interp(np.linspace(0, heights[-1], count), heights, np.arange(len(heights)))
    ):
        below = min(int(place), len(voxels) - 2)
        mixed = voxels[below] * (below + 1 - place) + voxels[below + 1] * (place - below)
        even[z] = mixed.round() if voxels.dtype == np.int16 else mixed
    return even, span / (count - 1)
