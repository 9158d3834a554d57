"""A window to orbit a volume in. Frames are drawn off screen, so it shows any device's picture."""

from dataclasses import replace

from PIL import Image

from ..common.console import progress
from ..common.errors import EdgesmithError
from .camera import Camera
from .device import open_device
from .renderer import Renderer
from .scene import Scene

try:
    import tkinter

    from PIL import ImageTk
except ImportError as error:
    raise EdgesmithError(
        "This Python has no Tk, which the window needs.", "Install it (Debian: sudo apt install python3-tk)."
    ) from error

DEGREES_A_PIXEL = 0.4
ZOOM_A_NOTCH = 1.15
ARROWS = {"Left": (10, 0), "Right": (-10, 0), "Up": (0, -10), "Down": (0, 10)}


class Viewer:
    """Drag or use the arrows to orbit, scroll or press + and - to zoom, P for the projection, Q to quit."""

    def __init__(self, renderer: Renderer, camera: Camera, size: tuple[int, int]) -> None:
        try:
            self.window = tkinter.Tk()
        except tkinter.TclError as error:
            raise EdgesmithError(
                f"No window can be opened: {error}.", "Run this on a desktop, or use: render --turntable 36"
            ) from error
        self.renderer, self.camera = renderer, camera
        self._size = size
        self._pointer = (0, 0)
        self._stale = False
        self._photo: ImageTk.PhotoImage | None = None  # Tk does not keep its pictures alive
        self.canvas = tkinter.Canvas(self.window, width=size[0], height=size[1], highlightthickness=0)
        self.canvas.pack(fill="both", expand=True)
        self._item = self.canvas.create_image(0, 0, anchor="nw")
        self.canvas.bind("<Configure>", self._resize)
        self.canvas.bind("<Button-1>", self._grab)
        self.canvas.bind("<B1-Motion>", self._drag)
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
        self._move(self.camera)

    def _grab(self, event: tkinter.Event) -> None:
        self._pointer = event.x, event.y

    def _drag(self, event: tkinter.Event) -> None:
        x, y = self._pointer
        self._grab(event)
        self._orbit((x - event.x) * DEGREES_A_PIXEL, (event.y - y) * DEGREES_A_PIXEL)

    def _press(self, event: tkinter.Event) -> None:
        if event.keysym in ARROWS:
            self._orbit(*ARROWS[event.keysym])
        elif event.char in ("+", "=", "-"):
            self._zoom(-1 if event.char == "-" else 1)
        elif event.keysym.lower() == "p":
            self._move(replace(self.camera, orthographic=not self.camera.orthographic))
        elif event.keysym.lower() in ("q", "escape"):
            self.window.destroy()

    def _orbit(self, azimuth: float, elevation: float) -> None:
        elevation = min(90, max(-90, self.camera.elevation + elevation))
        self._move(replace(self.camera, azimuth=(self.camera.azimuth + azimuth) % 360, elevation=elevation))

    def _zoom(self, notches: int) -> None:
        self._move(replace(self.camera, zoom=min(50, max(0.2, self.camera.zoom * ZOOM_A_NOTCH**notches))))

    def _move(self, camera: Camera) -> None:
        """Events that arrive while a frame is drawn add up to one new frame."""
        self.camera = camera
        if not self._stale:
            self._stale = True
            self.window.after_idle(self._draw)

    def _draw(self) -> None:
        self._stale = False
        camera = self.camera
        frame_ms = self.renderer.frame_ms(camera, self._size)
        self._photo = ImageTk.PhotoImage(Image.fromarray(self.renderer.last_picture()))
        self.canvas.itemconfigure(self._item, image=self._photo)
        self.window.title(
            f"--azimuth {camera.azimuth:.0f} --elevation {camera.elevation:.0f} --zoom {camera.zoom:.2f}"
            f" | {frame_ms:.1f} ms on {self.renderer.device.info}"
        )


def view_volume(
    scene: Scene,
    *,
    size: tuple[int, int] = (512, 512),
    camera: Camera | None = None,
    grid: int | None = None,
    step: float = 1,
    device: str | int | None = None,
) -> Camera:
    """Show the window until it is closed, and return the last camera."""
    with progress("Preparing the scene"):
        volume = scene.load()
        renderer = scene.renderer(open_device(device), volume, grid, step)
    with renderer:
        viewer = Viewer(renderer, camera or Camera(), size)
        viewer.window.mainloop()
    return viewer.camera
