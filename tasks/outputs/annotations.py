"""Pictures with files of answers beside them, and boxes in COCO's, YOLO's and Pascal VOC's formats."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from xml.etree import ElementTree

import numpy as np

from ...common.data import Dataset
from ...common.data.files import Member, PictureFiles, is_picture, list_members, read_members
from ...common.data.source import Split
from ...common.errors import EdgesmithError

_NAME_LISTS = ("classes.txt", "obj.names", "_darknet.labels")
_DAMAGE = (
    ValueError,
    TypeError,
    KeyError,
    IndexError,
    AttributeError,
    RecursionError,
    ElementTree.ParseError,
)


@dataclass(frozen=True)
class TrueBox:
    label: int  # an index of the data set's class names, or else the model's own number
    corners: tuple[float, ...]  # x0, y0, x1, y1, as fractions of the picture
    is_crowd: bool = False  # stands for many objects
    is_difficult: bool = False  # finding it is neither right nor wrong


@dataclass(frozen=True)
class Annotations:
    boxes: list[list[TrueBox]]  # for each picture
    class_names: list[str] | None


def pictures_in(path: Path, files: Sequence[Member], split: Split) -> Dataset:
    pictures = [file for file in files if is_picture(file.parts[-1])]
    if not pictures:
        raise EdgesmithError(f"{path} holds no pictures.", "Give the folder or archive that holds them.")
    return Dataset.of(path, PictureFiles(pictures, split, has_classes=False))


def companions(
    pictures: Sequence[Member], files: Sequence[Member], stem_of: Callable[[str], str] = str
) -> list[Member | None]:
    """For each picture, the file of its name. Of several, the one whose folders are most like its own."""
    by_stem: dict[str, list[Member]] = {}
    for file in files:
        by_stem.setdefault(stem_of(PurePosixPath(file.parts[-1]).stem), []).append(file)

    def nearest(picture: Member) -> Member | None:
        found = by_stem.get(PurePosixPath(picture.parts[-1]).stem, [])
        return max(found, key=lambda file: len(set(file.parts) & set(picture.parts)), default=None)

    return list(map(nearest, pictures))


def contents_of(files: Sequence[Member], wanted: Sequence[Member | None]) -> dict[Member, bytes]:
    """Read in the order of `files`, which unpacks an archive once."""
    chosen = set(wanted)
    ordered = [file for file in files if file in chosen]
    return dict(zip(ordered, read_members(ordered), strict=True))


def open_boxes(path: Path, split: Split) -> Dataset:
    """Pictures whose targets are lists of TrueBox. `path` may also be a COCO file or YOLO's data.yaml."""
    named = Member(path.parent, (path.name,)) if path.suffix.lower() == ".json" else None
    if path.suffix.lower() in (".json", ".yaml", ".yml"):
        path = path.absolute().parents[path.absolute().parent.name.lower() == "annotations"]
    files = list_members(path, split)
    if named is not None:  # it says which pictures count, whatever part they are in
        listed = _read_coco(pictures := [f for f in files if is_picture(f.parts[-1])], [named])
        if listed is None:
            raise EdgesmithError(
                f"{named.label} has no boxes for any picture under {path}.", "Keep the pictures beside it."
            )
        files = [*(pictures[position] for position in listed[0]), named]
    dataset = pictures_in(path, files, split)
    assert isinstance(dataset.source, PictureFiles)
    pictures = dataset.source.members
    if (coco := _read_coco(pictures, _ending(files, ".json"))) is not None:
        positions, found = coco
        dataset = dataset.take(np.array(positions))
    elif (found := _read_voc(pictures, _ending(files, ".xml")) or _read_yolo(pictures, files)) is None:
        return dataset
    return replace(dataset, targets=np.fromiter(found.boxes, object), class_names=found.class_names)


def _ending(files: Sequence[Member], suffix: str) -> list[Member]:
    return [file for file in files if file.parts[-1].lower().endswith(suffix)]


def _damaged(file: Member, form: str, remedy: str) -> EdgesmithError:
    return EdgesmithError(f"{file.label} is not {form}.", remedy)


def _read_coco(pictures: Sequence[Member], files: list[Member]) -> tuple[list[int], Annotations] | None:
    """The file that has boxes for most of the pictures, and the positions of those that it lists."""
    best = None
    for file, content in zip(files, read_members(files), strict=True):
        if b'"annotations"' not in content or b'"bbox"' not in content:
            continue
        try:
            found = _coco_annotations(pictures, json.loads(content))
        except (*_DAMAGE, ZeroDivisionError) as error:
            remedy = "It needs images with their sizes, categories, and annotations with a bbox."
            raise _damaged(file, "in COCO's format", remedy) from error
        if found[0] and (best is None or _size(found) > _size(best)):
            best = found
    return best


def _size(found: tuple[list[int], Annotations]) -> tuple[int, int]:
    return len(found[0]), sum(map(len, found[1].boxes))


def _coco_annotations(pictures: Sequence[Member], stored: dict) -> tuple[list[int], Annotations]:
    categories = sorted(stored["categories"], key=lambda category: category["id"])
    labels = {category["id"]: number for number, category in enumerate(categories)}
    images = {image["id"]: image for image in stored["images"]}
    boxes: dict[object, list[TrueBox]] = {key: [] for key in images}
    for entry in stored["annotations"]:
        image, (x, y, width, height) = images[entry["image_id"]], map(float, entry["bbox"])
        corners = _fractions((x, y, x + width, y + height), image["width"], image["height"])
        boxes[image["id"]].append(TrueBox(labels[entry["category_id"]], corners, bool(entry.get("iscrowd"))))
    keys = {re.split(r"[/\\]", image["file_name"])[-1]: key for key, image in images.items()}
    listed = [at for at, picture in enumerate(pictures) if picture.parts[-1] in keys]
    names = [str(category["name"]) for category in categories]
    return listed, Annotations([boxes[keys[pictures[at].parts[-1]]] for at in listed], names)


def _read_voc(pictures: Sequence[Member], files: list[Member]) -> Annotations | None:
    paired = companions(pictures, files)
    objects = {}
    for file, content in contents_of(files, paired).items():
        try:
            objects[file] = _voc_objects(ElementTree.fromstring(content))
        except (*_DAMAGE, ZeroDivisionError) as error:
            remedy = "It needs the picture's size, and a name and a bndbox for each object."
            raise _damaged(file, "in Pascal VOC's format", remedy) from error
    names = sorted({name for found in objects.values() for name, _, _ in found})
    boxes = [
        [
            TrueBox(names.index(name), corners, is_difficult=hard)
            for name, corners, hard in objects.get(file, [])
        ]
        for file in paired
    ]
    return Annotations(boxes, names) if objects else None


def _voc_objects(root: ElementTree.Element) -> list[tuple[str, tuple[float, ...], bool]]:
    width, height = (float(root.findtext(f"size/{side}", "")) for side in ("width", "height"))
    found = []
    for thing in root.findall("object"):
        corners = [float(thing.findtext(f"bndbox/{side}", "")) for side in ("xmin", "ymin", "xmax", "ymax")]
        is_difficult = thing.findtext("difficult", "0").strip() == "1"
        found.append((thing.findtext("name", "").strip(), _fractions(corners, width, height), is_difficult))
    return found


def _read_yolo(pictures: Sequence[Member], files: Sequence[Member]) -> Annotations | None:
    """A picture without a file holds nothing. Classes are the model's numbers, unless a list names them."""
    texts = _ending(files, ".txt")
    paired = companions(pictures, texts)
    boxes = {file: _yolo_boxes(file, content) for file, content in contents_of(texts, paired).items()}
    if not boxes:
        return None
    lists = [file for file in files if file.parts[-1].lower() in _NAME_LISTS][:1]
    lines = [
        line.strip()
        for text in read_members(lists)
        for line in text.decode("utf-8-sig", "replace").splitlines()
    ]
    names = list(filter(None, lines))
    are_named = all(box.label < len(names) for found in boxes.values() for box in found)
    return Annotations(
        [boxes[file] if file else [] for file in paired], names if names and are_named else None
    )


def _yolo_boxes(file: Member, content: bytes) -> list[TrueBox]:
    """`class x y width height`, perhaps with a score; or `class` and the points of an outline."""
    boxes = []
    for number, line in enumerate(content.decode("utf-8-sig", "replace").splitlines(), 1):
        if not line.strip():
            continue
        try:
            label, *values = map(float, line.split())
            if len(values) > 5:
                points = np.reshape(values, (-1, 2))
                corners = (*points.min(axis=0).tolist(), *points.max(axis=0).tolist())
            else:
                x, y, width, height = values[:4]
                corners = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
            if label < 0 or label % 1 or not all(-1 <= value <= 2 for value in corners):
                raise ValueError
        except ValueError as error:
            raise EdgesmithError(
                f"{file.label}, line {number}: {line.strip()[:60]!r} is not a box in YOLO's format.",
                "Write a class number, then the centre's x and y, the width and the height, from 0 to 1.",
            ) from error
        boxes.append(TrueBox(int(label), corners))
    return boxes


def _fractions(corners: Sequence[float], width: float, height: float) -> tuple[float, ...]:
    return tuple(value / size for value, size in zip(corners, (width, height) * 2, strict=True))
