"""A headless OpenGL device: choosing it, its limits, its shaders and its timers."""

import itertools
import os
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..common.errors import EdgesmithError, needs_extra

with needs_extra("render"):
    import moderngl

SOFTWARE = re.compile(
    r"llvmpipe|softpipe|swrast|swiftshader|software|basic render|gdi generic", re.IGNORECASE
)
GROUP_SIZE = 64  # as in shaders/compute.glsl
MAX_GROUPS = 65535
TIMER_RANGE_NS = 2**30  # all that OpenGL promises; beyond it a query's result is undefined
MAX_BUFFER_BYTES = 2**31 - 1
ERROR_FLAGS = 8  # a driver may hold one for each kind of error
# By name, since glcontext would start ldconfig and a compiler to look for them.
EGL_LIBRARIES = {"libgl": "libGL.so.1", "libegl": "libEGL.so.1"}

_this_thread = threading.local()


@dataclass(frozen=True)
class DeviceInfo:
    """What every timing is recorded with."""

    renderer: str
    driver: str
    software: bool

    def __str__(self) -> str:
        flag = " [software rendering: these are not a GPU's times]" if self.software else ""
        return f"{self.renderer}, {self.driver}{flag}"


def shader_text(name: str) -> str:
    return (Path(__file__).parent / "shaders" / name).read_text(encoding="utf-8")


def set_uniforms(program: moderngl.Program | moderngl.ComputeShader, values: Mapping[str, Any]) -> None:
    for name, value in values.items():
        uniform = program.get(name, None)
        if isinstance(uniform, moderngl.Uniform):  # the driver drops those that a shader does not use
            is_array = isinstance(value, np.ndarray)
            uniform.value = tuple(value.flatten(order="F").tolist()) if is_array else value


class Device:
    def __init__(self, context: moderngl.Context) -> None:
        self.context = context
        limits = context.info
        self.info = DeviceInfo(
            limits["GL_RENDERER"], limits["GL_VERSION"], bool(SOFTWARE.search(limits["GL_RENDERER"]))
        )
        self.has_compute = context.version_code >= 430
        self.max_volume_side: int = limits["GL_MAX_3D_TEXTURE_SIZE"]
        self.max_picture_side: int = min(limits["GL_MAX_TEXTURE_SIZE"], *limits["GL_MAX_VIEWPORT_DIMS"])
        storage = limits.get("GL_MAX_SHADER_STORAGE_BLOCK_SIZE", 0)  # absent below OpenGL 4.3
        self.max_buffer_bytes: int = storage if 0 < storage < MAX_BUFFER_BYTES else MAX_BUFFER_BYTES
        self._programs: dict[tuple[str, str], moderngl.Program] = {}
        self._computations: dict[tuple[str, str], moderngl.ComputeShader] = {}
        self._timer = context.query(time=True)
        self._spare_framebuffer = context.simple_framebuffer((1, 1))
        self._errors()  # a limit that this driver does not know leaves one, which would hide the next

    def activate(self) -> None:
        """Make the context current, in case another library has drawn since."""
        self.context.__enter__()

    def leave_framebuffer(self) -> None:
        """Before one is released: moderngl would bind it again later, which OpenGL forbids."""
        self.activate()
        self._spare_framebuffer.use()

    def program(self, name: str, preamble: str = "") -> moderngl.Program:
        if (name, preamble) not in self._programs:
            with self._compiling(name):
                self._programs[name, preamble] = self.context.program(
                    vertex_shader="#version 330 core\n" + shader_text(f"{name}.vert"),
                    fragment_shader="#version 330 core\n" + preamble + shader_text(f"{name}.frag"),
                )
        return self._programs[name, preamble]

    def compute(
        self,
        name: str,
        count: int,
        buffers: list[moderngl.Buffer],
        uniforms: Mapping[str, Any],
        preamble: str = "",
    ) -> None:
        """Run shaders/NAME.comp on `count` items, with `buffers` bound in order."""
        if (name, preamble) not in self._computations:
            source = shader_text("compute.glsl") + preamble + shader_text(f"{name}.comp")
            with self._compiling(name):
                self._computations[name, preamble] = self.context.compute_shader("#version 430\n" + source)
        shader = self._computations[name, preamble]
        set_uniforms(shader, {**uniforms, "item_count": count})
        for binding, buffer in enumerate(buffers):
            buffer.bind_to_storage_buffer(binding)
        groups = -(-count // GROUP_SIZE)
        shader.run(min(groups, MAX_GROUPS), -(-groups // MAX_GROUPS))
        self.context.memory_barrier()

    def time_ms(self, work: Callable[[], None]) -> float:
        """The time that the device spends on `work`, from a timer query where that can be trusted."""
        start = time.perf_counter_ns()
        with self._timer:
            work()
        self.context.finish()
        wall = time.perf_counter_ns() - start
        # llvmpipe's queries miss much of the work that its threads do.
        if self.info.software or wall >= TIMER_RANGE_NS:
            return wall / 1e6
        return (self._timer.elapsed or wall) / 1e6  # a device without a counter gives 0

    def check_grid(self, size: tuple[int, int, int], margin: int = 0) -> None:
        largest = self.max_volume_side - margin
        if max(size) > largest:
            raise EdgesmithError(
                f"A grid of {' x '.join(map(str, size))} does not fit {self.info.renderer}, "
                f"which takes {largest} voxels a side.",
                f"Use --grid {largest} or less.",
            )

    def check_errors(self, grid: int | None = None) -> None:
        """OpenGL only flags what it could not do, and some drivers not until an object is first used."""
        # An unknown name is harmless: moderngl asks for more than some drivers know.
        errors = [error for error in self._errors() if error != "GL_INVALID_ENUM"]
        if not errors:
            return
        if "GL_OUT_OF_MEMORY" not in errors:
            raise EdgesmithError(
                f"{self.info.renderer} refused or lost some of the work ({errors[0]}).",
                "Try a smaller --size or --grid, or update its driver.",
            )
        cause = f"{self.info.renderer} ran out of memory"
        if grid is None:
            raise EdgesmithError(f"{cause} while drawing.", "Use a smaller --size or --grid.")
        raise EdgesmithError(
            f"{cause} at a grid of {grid}.", f"Try --grid {grid * 3 // 4}, which needs about half as much."
        )

    @contextmanager
    def _compiling(self, name: str) -> Iterator[None]:
        try:
            yield
        except moderngl.Error as error:
            log = " ".join(str(error).replace("=", "").split())
            raise EdgesmithError(
                f"{self.info.renderer} cannot compile the shader {name!r} ({log}).",
                "Update its driver, or choose another --device.",
            ) from error

    def _errors(self) -> list[str]:
        return list(itertools.islice(iter(lambda: self.context.error, "GL_NO_ERROR"), ERROR_FLAGS))


def open_device(choice: str | int | None = None) -> Device:
    """The device of that number, or with that text in its name. By default the first real GPU."""
    devices = list_devices()
    if choice is None:
        matches = sorted(devices, key=lambda device: device.info.software)
    elif str(choice).isdecimal() and int(choice) < len(devices):
        matches = [devices[int(choice)]]
    elif len(str(choice)) > 2:
        matches = [device for device in devices if str(choice).lower() in device.info.renderer.lower()]
    else:
        matches = []
    if not matches:
        names = "; ".join(f"{index}: {device.info.renderer}" for index, device in enumerate(devices))
        hint = "" if sys.platform == "linux" else " Here the system's graphics settings choose the GPU."
        raise EdgesmithError(f"There is no device {choice!r}.", f"Choose from: {names}.{hint}")
    matches[0].activate()
    return matches[0]


def list_devices() -> list[Device]:
    """A context is current in one thread at a time, so each thread opens its own."""
    if not hasattr(_this_thread, "devices"):
        _this_thread.devices = _open_devices()
    return _this_thread.devices


def _open_devices() -> list[Device]:
    """Every EGL device on Linux; elsewhere, or without EGL, the one that the window system offers."""
    failures: list[str] = []
    devices = []
    for index in itertools.count() if sys.platform == "linux" else ():
        if device := _create(failures, backend="egl", device_index=index, **EGL_LIBRARIES):
            devices.append(device)
        elif "device index" in failures[-1] or index >= 15:
            break
    # Without DISPLAY, glcontext would try the first X server, which may be someone else's.
    has_desktop = sys.platform != "linux" or os.environ.get("DISPLAY")
    if not devices and has_desktop and (device := _create(failures)):
        devices.append(device)
    if not devices:
        remedy = (
            "Install your GPU's driver, or Mesa: sudo apt install libegl1 libgl1 libgl1-mesa-dri "
            "libegl-mesa0 libopengl0"
            if sys.platform == "linux"
            else "Install the graphics driver from your GPU's maker."
        )
        raise EdgesmithError(f"No OpenGL 3.3 device could be opened ({failures[0]}).", remedy)
    return devices


def _create(failures: list[str], **settings: Any) -> Device | None:
    for version in (430, 330):  # some drivers give exactly the version that is asked for
        try:
            return Device(moderngl.create_context(version, standalone=True, **settings))
        except Exception as error:  # glcontext raises the base class
            failures.append(str(error))
    return None
