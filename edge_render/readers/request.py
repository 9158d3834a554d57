"""What the user says of a volume file, beyond its name."""

from dataclasses import dataclass

from ...common.console import note
from ...common.errors import EdgesmithError


@dataclass(frozen=True)
class Request:
    dataset: str | None = None  # an array or a DICOM series, where the file has several
    frame: int | None = None
    shape: tuple[int, ...] | None = None  # x, y, z, of raw voxels
    dtype: str | None = None

    def frame_of(self, count: int, name: object) -> int:
        if self.frame is None and count > 1:
            note(f"{name} has {count} frames, and the first is drawn. --frame chooses another.")
        if not 0 <= (self.frame or 0) < count:
            raise EdgesmithError(f"{name} has no frame {self.frame}.", f"Give --frame 0 to {count - 1}.")
        return self.frame or 0

    def dataset_of(self, names: list[str], path: object, usual: str | None = None) -> str:
        name = (self.dataset or "").lstrip("/") or usual or (names[0] if len(names) == 1 else None)
        if name is None or name not in names:
            raise EdgesmithError(
                f"{path} holds these 3D datasets: {', '.join(names) or 'none'}.", "Name one with --dataset."
            )
        return name
