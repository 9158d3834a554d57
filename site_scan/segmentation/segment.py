"""`edgesmith segment`."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...common.console import progress
from ...common.files import protect_users_file, refuse_overwrite, staged
from ...models.pointnet.segmenter import CompiledModel, Segmenter
from ..clouds.files import MetricChunks, check_writable, colours_of, open_cloud, write_chunks
from ..clouds.source import Chunk, Destination
from ..pictures import draw_cloud, is_our_picture
from .labelling import Labeller

CLASS_FIELD, CONFIDENCE_FIELD = "predicted_class", "predicted_confidence"
NO_CLASS = 255  # for points that are withheld or have no coordinates
PICTURE_POINTS = 600_000


@dataclass(frozen=True)
class SegmentReport:
    points: int
    invalid: int  # points that are withheld or have no coordinates
    classes: dict[str, int]  # points of each
    codes: dict[str, int]  # the value that stands for each in the field
    field: str
    output: Path
    picture: Path


def segment_scan(
    scan: str | Path,
    output: str | Path,
    model: str | Path | CompiledModel = "zoo:pointnet",
    *,
    units: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    force: bool = False,
) -> SegmentReport:
    """Copy `scan` to `output` with a class and a confidence added to each point, and draw a picture of it.

    To run the network on a board, give as `model` what `running_model` yields.
    """
    scan, output = Path(scan), Path(output)
    picture = output.with_suffix(".png")
    check_writable(output)
    refuse_overwrite(output, [scan, model if isinstance(model, str | Path) else None])
    protect_users_file(picture, force, is_our_picture)
    source = open_cloud(scan)
    segmenter = Segmenter(model)
    names = segmenter.names
    chunks = MetricChunks(source, units)
    counts = np.zeros(NO_CLASS + 1, np.int64)
    drawn: list[np.ndarray] = []

    def labelled(labeller: Labeller) -> Iterator[Chunk]:
        results = labeller.results()
        rng = np.random.default_rng(0)
        with progress("writing", chunks.count) as advance:
            for chunk in source.chunks():
                valid = np.flatnonzero(chunk.valid())
                classes, confidence = (
                    np.full(len(chunk.xyz), NO_CLASS, np.uint8),
                    np.zeros(len(chunk.xyz), np.uint8),
                )
                if len(valid):
                    classes[valid], confidence[valid] = next(results)
                counts[:] += np.bincount(classes, minlength=len(counts))
                sample = valid[rng.random(len(valid), np.float32) * chunks.count < PICTURE_POINTS]
                drawn.append(np.column_stack([chunk.xyz[sample] * chunks.unit, classes[sample]]))
                yield chunk.adding({CLASS_FIELD: classes, CONFIDENCE_FIELD: confidence})
                advance(len(classes))

    with staged(picture) as picture_draft, Labeller(segmenter) as labeller:
        with progress("reading", source.count) as advance:
            for chunk, valid, points in chunks:
                colours = colours_of(chunk.fields) if segmenter.settings.colour else None
                labeller.add(points, None if colours is None else colours[valid])
                advance(len(valid))
        labeller.run(workers, scheduler)
        destination = Destination(output, chunks.count, source.crs, source.las_header, names)
        write_chunks(destination, labelled(labeller))
        sample = np.concatenate(drawn)
        draw_cloud(picture_draft, sample[:, :3], sample[:, 3].astype(np.uint8), names, counts[: len(names)])
    present = {name: int(counts[code]) for code, name in enumerate(names) if counts[code]}
    codes = {name: code for code, name in enumerate(names)}
    return SegmentReport(chunks.count, chunks.invalid, present, codes, CLASS_FIELD, output, picture)
