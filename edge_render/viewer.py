"""A window to orbit a volume in. Frames are drawn off screen, so it shows any device's picture."""

import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from ..common.console import progress
from ..common.errors import EdgesmithError
from .camera import MAX_PAN, Camera
from .choices import Api
from .device import open_device
from .renderer import Renderer
from .scene import Scene
from .volume import Volume

try:
    import tkinter

    from PIL import ImageTk
except ImportError as error:
    raise EdgesmithError(
        "This Python has no Tk, which the window needs.", "Install it (Debian: sudo apt install python3-tk)."
    ) from error

DEGREES_A_PIXEL = 0.4
ZOOM_A_NOTCH = 1.15
CUT_A_PRESS = 0.02
PIXELS_A_WINDOW = 300  # a drag this long doubles the window, or moves the level by its width
ARROWS = {"Left": (10, 0), "Right": (-10, 0), "Up": (0, -10), "Down": (0, 10)}


class Viewer:
    """`prepare` puts a scene on the device. It is called again when the window or the method changes."""

    def __init__(
        self,
        scene: Scene,
        volume: Volume,
        prepare: Callable[[Scene], Renderer],
        camera: Camera,
        size: tuple[int, int],
    ) -> None:
        try:
            self.window = tkinter.Tk()
        except tkinter.TclError as error:
            raise EdgesmithError(
                f"No window can be opened: {error}.", "Run this on a desktop, or use: render --turntable 36"
            ) from error
        self.scene, self.camera = self._start = scene, camera
        self._volume, self._prepare, self._size = volume, prepare, size
        with progress("Preparing the scene"):
            self.renderer, self._prepared = prepare(scene), scene
        self.failure: BaseException | None = None
        self._pointer = (0, 0)
        self._stale = False
        self._photo: ImageTk.PhotoImage | None = None  # Tk does not keep its pictures alive
        self.canvas = tkinter.Canvas(self.window, width=size[0], height=size[1], highlightthickness=0)
        self.canvas.pack(fill="both", expand=True)
        self._item = self.canvas.create_image(0, 0, anchor="nw")
        self.canvas.bind("<Configure>", self._resize)
        for button in (1, 2, 3):
            self.canvas.bind(f"<Button-{button}>", self._moved_by)
        # Tk 8 on macOS numbers the right button 2.
        middle, right = (3, 2) if sys.platform == "darwin" and tkinter.TkVersion < 9 else (2, 3)
        self.canvas.bind("<B1-Motion>", self._drag)
        self.canvas.bind("<Shift-B1-Motion>", self._pan)
        self.canvas.bind(f"<B{middle}-Motion>", self._pan)
        self.canvas.bind(f"<B{right}-Motion>", self._adjust_window)
        self.window.bind("<MouseWheel>", lambda event: self._zoom(1 if event.delta > 0 else -1))
        self.window.bind("<Button-4>", lambda _: self._zoom(1))
        self.window.bind("<Button-5>", lambda _: self._zoom(-1))
        self.window.bind("<Key>", self._press)
        self._heartbeat()

    def _heartbeat(self) -> None:
        """Python notices Ctrl-C only when Tk hands control back."""
        self.window.after(200, self._heartbeat)

    def _resize(self, event: tkinter.Event) -> None:
        self._size = max(1, event.width), max(1, event.height)
        self._move()

    def _moved_by(self, event: tkinter.Event) -> tuple[int, int]:
        """Right and down, since the last event."""
        (x, y), self._pointer = self._pointer, (event.x, event.y)
        return event.x - x, event.y - y

    def _drag(self, event: tkinter.Event) -> None:
        right, down = self._moved_by(event)
        self._orbit(-right * DEGREES_A_PIXEL, down * DEGREES_A_PIXEL)

    def _pan(self, event: tkinter.Event) -> None:
        right, down = self._moved_by(event)
        shift = np.array([-right, down]) * 2 / (self.camera.zoom * min(self._size))
        self._move(pan=tuple((self.camera.pan + shift).clip(-MAX_PAN, MAX_PAN).tolist()))

    def _adjust_window(self, event: tkinter.Event) -> None:
        right, down = self._moved_by(event)
        if not self.scene.levels:
            window, level = self.scene.window_and_level(self._volume)
            level += window * down / PIXELS_A_WINDOW
            self.scene = replace(self.scene, window=window * 2 ** (right / PIXELS_A_WINDOW), level=level)
            self._move()

    def _press(self, event: tkinter.Event) -> None:
        key, clip = event.keysym.lower(), self.camera.clip
        if event.keysym in ARROWS:
            self._orbit(*ARROWS[event.keysym])
        elif event.char in ("+", "=", "-"):
            self._zoom(-1 if event.char == "-" else 1)
        elif key == "p":
            self._move(orthographic=not self.camera.orthographic)
        elif key == "c":
            self._move(clip=None if clip else (*self.camera.toward_eye.tolist(), 0.5))
        elif key in ("comma", "period") and clip:
            kept = clip[3] + (CUT_A_PRESS if key == "period" else -CUT_A_PRESS)
            self._move(clip=(*clip[:3], min(1, max(0, kept))))
        elif key == "m" and not self.scene.levels:
            self.scene = replace(
                self.scene, mip=not self.scene.mip, shade=self.scene.mip and self._start[0].shade
            )
            self._move()
        elif key == "r":
            self.scene, self.camera = self._start
            self._move()
        elif key in ("q", "escape"):
            self.window.destroy()

    def _orbit(self, azimuth: float, elevation: float) -> None:
        elevation = min(90, max(-90, self.camera.elevation + elevation))
        self._move(azimuth=(self.camera.azimuth + azimuth) % 360, elevation=elevation)

    def _zoom(self, notches: int) -> None:
        self._move(zoom=min(50, max(0.2, self.camera.zoom * ZOOM_A_NOTCH**notches)))

    def _move(self, **changes: Any) -> None:
        """Events that arrive while a frame is drawn add up to one new frame."""
        self.camera = replace(self.camera, **changes)
        if not self._stale:
            self._stale = True
            self.window.after_idle(self._draw)

    def _draw(self) -> None:
        self._stale = False
        try:
            if self._prepared != self.scene:
                self.renderer.close()
                self.renderer, self._prepared = self._prepare(self.scene), self.scene
            frame_ms = self.renderer.frame_ms(self.camera, self._size)
        except EdgesmithError as error:  # Tk would print a traceback and carry on
            self.failure = error
            self.window.destroy()
            return
        self._photo = ImageTk.PhotoImage(Image.fromarray(self.renderer.last_picture()))
        self.canvas.itemconfigure(self._item, image=self._photo)
        options = " ".join([*self.camera.arguments(), *self.scene.arguments()[1:]])
        self.window.title(f"{options} | {frame_ms:.1f} ms on {self.renderer.device.info}")


def view_volume(
    scene: Scene,
    *,
    size: tuple[int, int] = (512, 512),
    camera: Camera | None = None,
    grid: int | None = None,
    step: float = 1,
    device: str | int | None = None,
    api: Api | str | None = None,
) -> Camera:
    """Show the window until it is closed, and return the last camera."""
    with progress("Reading the volume"):
        volume, gpu = scene.load(), open_device(device, api)
    viewer = Viewer(
        scene, volume, lambda look: look.renderer(gpu, volume, grid, step), camera or Camera(), size
    )
    try:
        viewer.window.mainloop()
    finally:
        viewer.renderer.close()
    if viewer.failure:
        raise viewer.failure
    return viewer.camera
