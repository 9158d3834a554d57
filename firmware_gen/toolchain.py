"""Compiling and linking for the Cortex-M7, with the clang and lld inside the ziglang wheel."""

import importlib.util
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from ..common.errors import EdgesmithError

SHIPPED_SOURCES = {path.name: path for path in (Path(__file__).parent / "targets").glob("**/c/*")}
TARGET = ("-target", "thumb-freestanding-eabihf", "-mcpu=cortex_m7+fp_armv8d16")
COMPILE_FLAGS = (
    "-g0",
    "-ffunction-sections",
    "-fdata-sections",
    "-fomit-frame-pointer",
    "-fno-unwind-tables",
    "-fno-stack-protector",
    "-mno-global-merge",  # a merged variable could not be placed on its own
)


def shipped(*names: str) -> dict[str, str]:
    return {name: SHIPPED_SOURCES[name].read_text(encoding="utf-8") for name in names}


def c_defines(values: Mapping[str, int | str]) -> str:
    """Numbers have no suffix, so that assembly can use them too."""
    texts = {name: f"{value:#x}" if isinstance(value, int) else value for name, value in values.items()}
    return "#pragma once\n" + "".join(f"#define {name} {text}\n" for name, text in texts.items())


def c_pairs(pairs: Sequence[tuple[int, int]]) -> str:
    return ", ".join(f"{{{first:#x}, {second:#x}}}" for first, second in pairs)


class Workspace:
    """A folder in which one program is built. Paths stay relative, so its own may hold anything."""

    def __init__(self, folder: Path, target: Sequence[str] = TARGET) -> None:
        self.folder = folder
        self.target = target  # empty for this machine

    def add(self, files: Mapping[str, str]) -> None:
        for name, text in files.items():
            (self.folder / name).write_text(text, encoding="utf-8")

    def compile(self, files: Mapping[str, str], flags: Sequence[str] = ("-O2",)) -> list[Path]:
        """Add the files, and return an object for each .c and .S among them."""
        self.add(files)
        objects = {name: f"{name}.o" for name in files if name.endswith((".c", ".S"))}
        jobs = [[*COMPILE_FLAGS, *flags, "-c", source, "-o", target] for source, target in objects.items()]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(self.run, jobs))
        return [self.folder / name for name in objects.values()]

    def link(self, objects: Sequence[Path], script: str) -> bytes:
        self.add({"link.ld": script})
        options = ["-O2", "-T", "link.ld", "-Wl,--gc-sections", "-Wl,--entry=Reset_Handler"]
        self.run([*options, *(path.name for path in objects), "-o", "linked.elf"])
        return (self.folder / "linked.elf").read_bytes()

    def run(self, arguments: Sequence[str]) -> None:
        try:
            subprocess.run(
                [_zig(), "cc", *self.target, *arguments],
                cwd=self.folder,
                env=os.environ | {"ZIG_LOCAL_CACHE_DIR": str(self.folder / "cache")},
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                check=True,
            )
        except subprocess.CalledProcessError as error:
            raise EdgesmithError(
                f"The firmware did not build:\n{error.stderr.strip()[-1500:]}",
                "If the message names no full disk or missing permission, please report it with the model.",
            ) from error


@contextmanager
def temporary_workspace(target: Sequence[str] = TARGET) -> Iterator[Workspace]:
    """On Windows a virus scanner may still hold a new file at the end, which must not fail the build."""
    with tempfile.TemporaryDirectory(prefix="edgesmith-", ignore_cleanup_errors=True) as folder:
        yield Workspace(Path(folder), target)


def _zig() -> Path:
    """The program itself: `python -m ziglang` would start an interpreter for each file."""
    package = importlib.util.find_spec("ziglang")
    if package is None or package.origin is None:
        raise EdgesmithError("The C compiler, the ziglang package, is missing.", "Install edgesmith again.")
    return Path(package.origin).with_name("zig.exe" if sys.platform == "win32" else "zig")
