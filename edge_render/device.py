"""A headless OpenGL or OpenGL ES device: choosing it, its limits, its shaders and its timers."""

import itertools
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..common.errors import EdgesmithError, needs_extra
from .choices import Api
from .contexts import es_contexts, gl_contexts
from .es_context import EsContext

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
MAX_STORAGE_BLOCK_SIZE, MAX_COMPUTE_STORAGE_BLOCKS = 0x90DE, 0x90DB
STORAGE_BLOCKS = 5  # of shaders/triangles.comp; OpenGL ES 3.1 promises only 4
PRECISIONS = "".join(
    f"precision highp {kind};\n"
    for kind in ("float", "int", "sampler2D", "sampler3D", "isampler3D", "usampler3D")
)
DRAWING_HEADERS = {Api.gl: "#version 330 core\n", Api.es: "#version 300 es\n" + PRECISIONS}
COMPUTE_HEADERS = {Api.gl: "#version 430\n", Api.es: "#version 310 es\n" + PRECISIONS}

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
    def __init__(self, context: moderngl.Context, es: EsContext | None = None) -> None:
        self.context = context
        self.api = Api.es if es else Api.gl
        limits = context.info
        self.info = DeviceInfo(
            limits["GL_RENDERER"], limits["GL_VERSION"], bool(SOFTWARE.search(limits["GL_RENDERER"]))
        )
        self.has_compute = context.version_code >= 430
        self.max_volume_side: int = limits["GL_MAX_3D_TEXTURE_SIZE"]
        self.max_picture_side: int = min(limits["GL_MAX_TEXTURE_SIZE"], *limits["GL_MAX_VIEWPORT_DIMS"])
        storage = limits.get("GL_MAX_SHADER_STORAGE_BLOCK_SIZE", 0)  # absent below OpenGL 4.3
        if es and context.version_code >= 310:
            self.has_compute = es.limit(MAX_COMPUTE_STORAGE_BLOCKS) >= STORAGE_BLOCKS
            storage = es.limit(MAX_STORAGE_BLOCK_SIZE)
        self.max_buffer_bytes: int = storage if 0 < storage < MAX_BUFFER_BYTES else MAX_BUFFER_BYTES
        self._programs: dict[tuple[str, str], moderngl.Program] = {}
        self._computations: dict[tuple[str, str], moderngl.ComputeShader] = {}
        self._timer = None if es else context.query(time=True)  # OpenGL ES has no timers
        self._spare_framebuffer = context.simple_framebuffer((1, 1))
        self._errors()  # a limit that this driver does not know leaves one, which would hide the next

    @property
    def orders_triangles(self) -> bool:
        """NumPy does that twice as fast as a software renderer's compute shaders."""
        return self.has_compute and not self.info.software

    def activate(self) -> None:
        """Make the context current, in case another library has drawn since."""
        self.context.__enter__()

    def leave_framebuffer(self) -> None:
        """Before one is released: moderngl would bind it again later, which OpenGL forbids."""
        self.activate()
        self._spare_framebuffer.use()

    def program(self, name: str, preamble: str = "", vertices: str | None = None) -> moderngl.Program:
        """shaders/NAME.frag, with the vertex shader of the same name unless another is named."""
        if (name, preamble) not in self._programs:
            with self._compiling(name):
                self._programs[name, preamble] = self.context.program(
                    vertex_shader=DRAWING_HEADERS[self.api] + shader_text(f"{vertices or name}.vert"),
                    fragment_shader=DRAWING_HEADERS[self.api] + preamble + shader_text(f"{name}.frag"),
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
            source = COMPUTE_HEADERS[self.api] + source
            with self._compiling(name):
                self._computations[name, preamble] = self.context.compute_shader(source)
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
        with self._timer or nullcontext():
            work()
        self.context.finish()
        wall = time.perf_counter_ns() - start
        # llvmpipe's queries miss much of the work that its threads do.
        if not self._timer or self.info.software or wall >= TIMER_RANGE_NS:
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


def open_device(choice: str | int | None = None, api: Api | str | None = None) -> Device:
    """The device of that number, or with that text in its name. By default the first real GPU."""
    devices = list_devices(api)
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


def list_devices(api: Api | str | None = None) -> list[Device]:
    """With no `api`, OpenGL ES counts where OpenGL finds no GPU. A small board has that, and llvmpipe."""
    if api not in (None, *Api):
        raise EdgesmithError(f"There is no API {api!r}.", f"Choose from: {', '.join(Api)}.")
    devices, failures = _opened(Api(api or Api.gl))
    if api is None and all(device.info.software for device in devices):
        others = _opened(Api.es)[0]
        devices = [*devices, *(device for device in others if not (devices and device.info.software))]
    if not devices:
        wanted = {None: "OpenGL 3.3 or OpenGL ES 3.0", Api.gl: "OpenGL 3.3", Api.es: "OpenGL ES 3.0"}
        remedy = (
            "Install your GPU's driver, or Mesa: sudo apt install libegl1 libgl1 libgl1-mesa-dri "
            "libegl-mesa0 libopengl0"
            if sys.platform == "linux"
            else "Install the graphics driver from your GPU's maker."
        )
        remedy = f"Leave out --api. Or: {remedy}" if api else remedy
        raise EdgesmithError(
            f"No {wanted[Api(api) if api else None]} device could be opened ({failures[0]}).", remedy
        )
    return devices


def find_device(recorded: Mapping[str, Any] | None) -> Device | None:
    """The device and driver that a timing was recorded with, if this computer has them."""
    present = (device for api in Api for device in _opened(api)[0])
    return next((device for device in present if asdict(device.info) == recorded), None)


def _opened(api: Api) -> tuple[list[Device], list[str]]:
    """The devices, and why others failed. A context is current in one thread, so each opens its own."""
    if not hasattr(_this_thread, api):
        failures: list[str] = []
        contexts = gl_contexts(failures) if api == Api.gl else es_contexts(failures)
        devices = [Device(context, es) for context, es in contexts]
        setattr(_this_thread, api, (devices, failures))
    return getattr(_this_thread, api)
