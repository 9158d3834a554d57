"""Whole-or-nothing writes."""

import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from .errors import EdgesmithError


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Yield a temporary path of the same name, which replaces `path` only if the block succeeds."""
    if path.is_dir():
        raise EdgesmithError(f"{path} is a folder.", "Name a file to write.")
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".edgesmith-") as folder:
        draft = Path(folder) / path.name
        yield draft
        draft.replace(path)


def write_files(contents: Mapping[Path, str | bytes]) -> None:
    """Write files that belong together; none is replaced until all are complete."""
    with ExitStack() as stack:
        for path, content in contents.items():
            data = content.encode() if isinstance(content, str) else content
            stack.enter_context(staged(path)).write_bytes(data)


def write_file(path: Path, content: str | bytes) -> None:
    write_files({path: content})


def refuse_overwrite(output: Path, inputs: Iterable[Path | str | None]) -> None:
    """Stop a command whose output would replace one of its own inputs."""
    for source in inputs:
        if source is not None and output.exists() and Path(source).exists() and output.samefile(source):
            raise EdgesmithError(f"{output} is an input of this command.", "Choose another output path.")
