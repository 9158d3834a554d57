"""OpenGL ES contexts for moderngl, whose own back ends make only desktop ones."""

import ctypes
from collections.abc import Iterator
from ctypes import CFUNCTYPE, byref, c_char_p, c_double, c_float, c_int, c_uint, c_void_p
from typing import Any

EGL_NONE, EGL_WIDTH, EGL_HEIGHT = 0x3038, 0x3057, 0x3056
EGL_SURFACE_TYPE, EGL_RENDERABLE_TYPE, EGL_OPENGL_ES3_BIT = 0x3033, 0x3040, 0x40
EGL_OPENGL_ES_API, EGL_CONTEXT_MAJOR_VERSION, EGL_PLATFORM_DEVICE = 0x30A0, 0x3098, 0x313F
MAX_DEVICES = 16


def _attributes(*values: int) -> Any:
    return (c_int * (len(values) + 1))(*values, EGL_NONE)


class Egl:
    def __init__(self) -> None:
        self.library = library = ctypes.CDLL("libEGL.so.1")
        for name in ("eglGetProcAddress", "eglGetDisplay", "eglCreateContext", "eglCreatePbufferSurface"):
            getattr(library, name).restype = c_void_p

    def address(self, name: str) -> int:
        return self.library.eglGetProcAddress(c_char_p(name.encode())) or 0

    def function(self, name: str, result: Any, *arguments: Any) -> Any:
        return CFUNCTYPE(result, *arguments)(self.address(name))

    def displays(self) -> Iterator[c_void_p]:
        """One for each device, or the default display of a driver that cannot list its devices."""
        devices, count = (c_void_p * MAX_DEVICES)(), c_int()
        if self.address("eglQueryDevicesEXT"):
            query = self.function("eglQueryDevicesEXT", c_uint, c_int, c_void_p, c_void_p)
            query(MAX_DEVICES, devices, byref(count))
        for device in devices[: count.value]:
            display_of = self.function("eglGetPlatformDisplayEXT", c_void_p, c_uint, c_void_p, c_void_p)
            yield c_void_p(display_of(EGL_PLATFORM_DEVICE, device, None))
        if not count.value:
            yield c_void_p(self.library.eglGetDisplay(None))


class EsContext:
    """What moderngl needs of a context: its functions, and a way to make it current."""

    def __init__(self, egl: Egl, display: c_void_p) -> None:
        self._egl, self._display = egl, display
        library, config, found = egl.library, c_void_p(), c_int()
        wanted = _attributes(EGL_RENDERABLE_TYPE, EGL_OPENGL_ES3_BIT, EGL_SURFACE_TYPE, 0)
        if not (
            library.eglInitialize(display, None, None)
            and library.eglBindAPI(EGL_OPENGL_ES_API)
            and library.eglChooseConfig(display, wanted, byref(config), 1, byref(found))
            and found.value
        ):
            raise OSError("the driver offers no OpenGL ES 3")
        version = _attributes(EGL_CONTEXT_MAJOR_VERSION, 3)
        self._context, self._surface = (
            c_void_p(library.eglCreateContext(display, config, None, version)),
            None,
        )
        if self._context and not self._make_current():  # not every driver can do without a surface
            size = _attributes(EGL_WIDTH, 1, EGL_HEIGHT, 1)
            self._surface = c_void_p(library.eglCreatePbufferSurface(display, config, size))
        if not self._context or not self._make_current():
            raise OSError(f"EGL error {library.eglGetError():#x} for OpenGL ES 3")
        self._replacements = self._desktop_functions()

    def _desktop_functions(self) -> dict[str, Any]:
        """moderngl calls these in any context, and OpenGL ES 3.0 lacks them."""
        clear_depth = self._egl.function("glClearDepthf", None, c_float)
        mask = (ctypes.c_ubyte,) * 4
        colour_mask = self._egl.function("glColorMask", None, *mask)
        replacements = {
            "glClearDepth": CFUNCTYPE(None, c_double)(lambda depth: clear_depth(depth)),
            "glColorMaski": CFUNCTYPE(None, c_uint, *mask)(lambda _, *channels: colour_mask(*channels)),
        }
        # Nothing that is drawn here depends on these.
        for name in ("glClampColor", "glPrimitiveRestartIndex", "glGetProgramInterfaceiv"):
            replacements[name] = CFUNCTYPE(None)(lambda: None)
        return replacements

    def load_opengl_function(self, name: str) -> int:
        if name in self._replacements:
            return ctypes.cast(self._replacements[name], c_void_p).value or 0
        return self._egl.address(name)

    def limit(self, name: int) -> int:
        """moderngl asks for some limits only in the desktop versions that brought them."""
        value = c_int()
        self._egl.function("glGetIntegerv", None, c_uint, c_void_p)(name, byref(value))
        return value.value

    def _make_current(self) -> bool:
        return bool(
            self._egl.library.eglMakeCurrent(self._display, self._surface, self._surface, self._context)
        )

    def __enter__(self) -> None:
        self._make_current()

    def __exit__(self, *_: object) -> None:
        self._egl.library.eglMakeCurrent(self._display, None, None, None)
