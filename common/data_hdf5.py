"""HDF5 files can take their content from any other file on the computer. Those are refused."""

from pathlib import Path
from typing import Any

import h5py

from .errors import EdgesmithError


def own_arrays(file: h5py.File, path: Path) -> dict[str, Any]:
    """Every array in `file`, by name. `path` is what the user calls that file."""
    links: dict[str, Any] = {}
    file.visititems_links(links.__setitem__)
    outside = [name for name, link in links.items() if isinstance(link, h5py.ExternalLink)]
    items = {name: file.get(name) for name in links if not outside}
    arrays = {name: item for name, item in items.items() if isinstance(item, h5py.Dataset)}
    outside += [name for name, array in arrays.items() if array.external or array.is_virtual]
    if outside:
        raise EdgesmithError(
            f"In {path}, {outside[0]!r} points to another file, which is not read.",
            "Save it again with everything in one file.",
        )
    return arrays
