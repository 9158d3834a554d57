"""Every context that this computer can open without a window, and why the others failed."""

import os
import sys
from collections.abc import Iterator
from typing import Any

from ..common.errors import needs_extra
from .es_context import MAX_DEVICES, Egl, EsContext

with needs_extra("render"):
    import moderngl

# By name, since glcontext would start ldconfig and a compiler to look for them.
EGL_LIBRARIES = {"libgl": "libGL.so.1", "libegl": "libEGL.so.1"}

Opened = Iterator[tuple[moderngl.Context, EsContext | None]]  # each is current as it is yielded


def gl_contexts(failures: list[str]) -> Opened:
    """Every EGL device on Linux; elsewhere, or without EGL, the one that the window system offers."""
    found = False
    for index in range(MAX_DEVICES) if sys.platform == "linux" else ():
        if context := _create(failures, backend="egl", device_index=index, **EGL_LIBRARIES):
            found = True
            yield context, None
        elif "device index" in failures[-1]:
            break
    # Without DISPLAY, glcontext would try the first X server, which may be someone else's.
    has_desktop = sys.platform != "linux" or os.environ.get("DISPLAY")
    if not found and has_desktop and (context := _create(failures)):
        yield context, None


def es_contexts(failures: list[str]) -> Opened:
    try:
        egl = Egl()
    except OSError:
        failures.append("it needs libEGL.so.1, as on Linux")
        return
    for display in egl.displays():
        try:
            es = EsContext(egl, display)
            settings: dict[str, Any] = {"context": es}  # moderngl 5.8, for aarch64, has no init_context
            yield moderngl.create_context(300, standalone=True, **settings), es
        except (OSError, moderngl.Error) as error:
            failures.append(str(error))


def _create(failures: list[str], **settings: Any) -> moderngl.Context | None:
    for version in (430, 330):  # some drivers give exactly the version that is asked for
        try:
            return moderngl.create_context(version, standalone=True, **settings)
        except Exception as error:  # glcontext raises the base class
            failures.append(str(error))
    return None
