"""Ray casting, transparent surfaces and extraction beside VTK and scikit-image, on the same device.

LP_NUM_THREADS=1 python benchmarks/rendering.py VOLUME... [--iso LOW HIGH] [--only cast|layers|es|extraction]

With LP_NUM_THREADS set, VTK's CPU ray caster gets that many threads too.
"""

import argparse
import os
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from edgesmith.edge_render.camera import HALF_FIELD, Camera
from edgesmith.edge_render.device import Device, open_device
from edgesmith.edge_render.extraction import extract_surfaces
from edgesmith.edge_render.layers import make_layers
from edgesmith.edge_render.raycast import FINEST_STEP, RayCaster
from edgesmith.edge_render.scene import Scene
from edgesmith.edge_render.surfaces import SurfaceRenderer
from edgesmith.edge_render.transfer import TransferFunction, load_transfer
from edgesmith.edge_render.volume import Volume
from edgesmith.edge_render.volume_files import load_volume
from skimage.measure import marching_cubes
from skimage.metrics import structural_similarity
from vtkmodules import (
    vtkCommonDataModel,
    vtkFiltersCore,
    vtkRenderingCore,
    vtkRenderingVolume,
    vtkRenderingVolumeOpenGL2,
)
from vtkmodules.util.numpy_support import numpy_to_vtk, vtk_to_numpy

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.depth_peeling import peeled_picture
from support.mesh_measures import area_and_volume, is_watertight

SIZE = (512, 512)
VIEWS = [Camera(30 + 72 * turn, 20) for turn in range(5)]


def race(title: str, runners: Mapping[str, Callable[[Camera], object]], errors: dict[str, str]) -> None:
    """Interleaved runs after a warm-up. The first runner is ours."""
    times: dict[str, list[tuple[float, float]]] = {name: [] for name in runners}
    for camera in [VIEWS[0], *VIEWS]:
        for name, run in runners.items():
            wall, cpu = time.perf_counter(), time.process_time()
            run(camera)
            times[name].append((time.perf_counter() - wall, time.process_time() - cpu))
    medians = {
        name: [1e3 * statistics.median(kind) for kind in zip(*runs[1:], strict=True)]
        for name, runs in times.items()
    }
    own_wall, own_cpu = next(iter(medians.values()))
    print(title)
    for name, (wall, cpu) in medians.items():
        figures = f"{wall:6.1f} ms ({wall / own_wall:4.1f}x)  CPU {cpu:6.1f} ({cpu / own_cpu:4.1f}x)"
        print(f"  {name:26} {figures}  {errors.get(name, '')}", flush=True)


def error(picture: np.ndarray, exact: np.ndarray) -> str:
    """SSIM, and the mean difference in levels of 255 over the pixels that are not background."""
    difference = np.abs(picture.astype(int) - exact)[exact.any(axis=2)].mean()
    return f"SSIM {structural_similarity(picture, exact, channel_axis=2):.4f}, off by {difference:.1f}"


def vtk_image(voxels: np.ndarray, spacing: np.ndarray, border: int = 0) -> Any:
    image = vtkCommonDataModel.vtkImageData()
    image.SetDimensions(voxels.shape[::-1])
    image.SetSpacing(spacing)
    image.SetOrigin(-border * spacing)
    image.GetPointData().SetScalars(numpy_to_vtk(voxels.ravel(), deep=True))
    return image


def flying_edges(image: Any, level: float) -> Any:
    extractor = vtkFiltersCore.vtkFlyingEdges3D()
    extractor.SetInputData(image)
    extractor.SetValue(0, level)
    extractor.Update()
    return extractor.GetOutput()


class VtkWindow:
    """An off-screen window whose camera matches ours."""

    volume: Volume

    def __init__(self) -> None:
        self.scene = vtkRenderingCore.vtkRenderer()
        self.window = vtkRenderingCore.vtkRenderWindow()
        self.window.SetOffScreenRendering(True)
        self.window.SetMultiSamples(0)
        self.window.SetAlphaBitPlanes(True)
        self.window.SetSize(*SIZE)
        self.window.AddRenderer(self.scene)

    def show(self, props: list[Any]) -> None:
        """Props are hidden and not removed, so that VTK keeps what it has uploaded."""
        for prop in self.scene.GetViewProps():
            prop.SetVisibility(prop in props)

    def draw(self, camera: Camera) -> None:
        view = self.scene.GetActiveCamera()
        view.SetFocalPoint(self.volume.bounding_sphere[0])
        view.SetPosition(camera.eye(self.volume))
        view.SetViewUp(0, 0, 1)
        view.SetViewAngle(2 * np.degrees(HALF_FIELD))
        self.scene.ResetCameraClippingRange()
        self.window.MakeCurrent()
        self.window.Render()
        self.window.WaitForCompletion()

    def picture(self, camera: Camera) -> np.ndarray:
        self.draw(camera)
        grab = vtkRenderingCore.vtkWindowToImageFilter()
        grab.SetInput(self.window)
        grab.ReadFrontBufferOff()
        grab.Update()
        return (
            vtk_to_numpy(grab.GetOutput().GetPointData().GetScalars())
            .reshape(SIZE[1], SIZE[0], 3)[::-1]
            .copy()
        )


def vtk_volume(mapper: Any, volume: Volume, transfer: TransferFunction) -> Any:
    colours, opacities = (
        vtkRenderingCore.vtkColorTransferFunction(),
        vtkCommonDataModel.vtkPiecewiseFunction(),
    )
    for value, (*rgb, opacity) in zip(transfer.values, transfer.rgba, strict=True):
        colours.AddRGBPoint(value, *rgb)
        opacities.AddPoint(value, opacity)
    mapper.SetInputData(vtk_image(volume.voxels, volume.spacing))
    mapper.AutoAdjustSampleDistancesOff()
    mapper.SetSampleDistance(volume.spacing.min())
    actor = vtkRenderingCore.vtkVolume()
    actor.SetMapper(mapper)
    actor.GetProperty().SetColor(colours)
    actor.GetProperty().SetScalarOpacity(opacities)
    actor.GetProperty().SetScalarOpacityUnitDistance(volume.spacing.min())
    actor.GetProperty().SetInterpolationTypeToLinear()
    return actor


def ray_casting(device: Device, peer: VtkWindow, volume: Volume, preset: str) -> None:
    transfer = load_transfer(preset, volume)
    on_cpu = vtkRenderingVolume.vtkFixedPointVolumeRayCastMapper()
    on_cpu.SetNumberOfThreads(int(os.environ.get("LP_NUM_THREADS", on_cpu.GetNumberOfThreads())))
    mappers = {
        "VTK CPU ray caster": on_cpu,
        "VTK GPU ray caster": vtkRenderingVolumeOpenGL2.vtkOpenGLGPUVolumeRayCastMapper(),
    }
    every_ray = mock.patch("edgesmith.edge_render.raycast.SPARSE_FROM", np.inf)
    with every_ray, RayCaster(device, volume, transfer, FINEST_STEP) as finest:
        exact = finest.picture(VIEWS[0], SIZE)
    with RayCaster(device, volume, transfer) as own:
        runners: dict[str, Callable[[Camera], object]] = {"edgesmith": lambda view: own.frame_ms(view, SIZE)}
        errors = {"edgesmith": error(own.picture(VIEWS[0], SIZE), exact)}
        peer.scene.RemoveAllViewProps()
        for name, mapper in mappers.items():
            actor = vtk_volume(mapper, volume, transfer)
            peer.scene.AddVolume(actor)
            runners[name] = lambda view, actor=actor: (peer.show([actor]), peer.draw(view))
            peer.show([actor])
            errors[name] = error(peer.picture(VIEWS[0]), exact)
        race(f"ray casting, {preset}, step 1", runners, errors)


def transparency(device: Device, peer: VtkWindow, volume: Volume, levels: list[str]) -> None:
    layers = make_layers(volume, levels, opacities=[0.3, 0.6])
    image = vtk_image(np.pad(volume.voxels, 1, constant_values=volume.range[0]), volume.spacing, border=1)
    peer.scene.RemoveAllViewProps()
    for layer in layers:
        mapper, actor = vtkRenderingCore.vtkPolyDataMapper(), vtkRenderingCore.vtkActor()
        mapper.SetInputData(flying_edges(image, layer.level))
        mapper.ScalarVisibilityOff()
        actor.SetMapper(mapper)
        actor.GetProperty().SetColor(layer.colour)
        actor.GetProperty().SetOpacity(layer.opacity)
        peer.scene.AddActor(actor)

    def draw(camera: Camera, peels: int | None) -> None:
        """With None, VTK blends by weights, as it does by default."""
        peer.scene.SetUseDepthPeeling(peels is not None)
        peer.scene.SetMaximumNumberOfPeels(peels or 0)
        peer.draw(camera)
        assert peer.scene.GetLastRenderingUsedDepthPeeling() == (peels is not None)

    # The two light surfaces differently, so each is compared with exact peeling of its own triangles.
    draw(VIEWS[0], 200)
    exact = peer.picture(VIEWS[0])
    with SurfaceRenderer(device, volume, layers) as own:
        runners: dict[str, Callable[[Camera], object]] = {"edgesmith": lambda view: own.frame_ms(view, SIZE)}
        errors = {"edgesmith": error(own.picture(VIEWS[0], SIZE), peeled_picture(own, VIEWS[0], SIZE))}
        for name, peels in (("VTK default transparency", None), ("VTK depth peeling", 4)):
            runners[name] = lambda view, peels=peels: draw(view, peels)
            draw(VIEWS[0], peels)
            errors[name] = error(peer.picture(VIEWS[0]), exact)
        race(f"two transparent layers, {own.triangles:,} triangles", runners, errors)


def opengl_es(volume: Volume, levels: list[str]) -> None:
    for title, scene in (("ray casting", Scene()), ("two layers", Scene(levels=tuple(levels)))):
        with (
            scene.renderer(open_device(api="gl"), volume) as gl,
            scene.renderer(open_device(api="es"), volume) as es,
        ):
            runners = {
                "OpenGL": partial(gl.frame_ms, size=SIZE),
                "OpenGL ES": partial(es.frame_ms, size=SIZE),
            }
            race(title, runners, {"OpenGL ES": error(es.picture(VIEWS[0], SIZE), gl.picture(VIEWS[0], SIZE))})


def extraction(device: Device, volume: Volume, level: float) -> None:
    padded = np.pad(volume.voxels, 1, constant_values=volume.range[0])
    image = vtk_image(padded, np.ones(3))
    runners = {
        "edgesmith": lambda _: extract_surfaces(device, volume, [level]),
        "scikit-image": lambda _: marching_cubes(padded, level),
        "VTK Flying Edges": lambda _: flying_edges(image, level),
    }
    race(f"extraction at {level:g}, upload and read-back included", runners, {})
    (mesh,), library, data = (run(None) for run in runners.values())
    faces = vtk_to_numpy(data.GetPolys().GetConnectivityArray()).reshape(-1, 3)
    own = np.array(area_and_volume(mesh.points, mesh.faces))
    for name, peer in (
        ("scikit-image", library[:2]),
        ("VTK", (vtk_to_numpy(data.GetPoints().GetData()), faces)),
    ):
        area, enclosed = np.abs(own / area_and_volume(*peer)) - 1
        print(f"  against {name}: area {area:+.3%}, volume {enclosed:+.3%}")
    print(f"  watertight: {is_watertight(mesh.points, mesh.faces)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("volumes", type=Path, nargs="+")
    parser.add_argument("--iso", nargs=2, default=["30%", "90%"])
    parser.add_argument("--only", choices=["cast", "layers", "es", "extraction"])
    arguments = parser.parse_args()
    if sys.platform == "linux":
        os.environ.setdefault("VTK_DEFAULT_OPENGL_WINDOW", "vtkEGLRenderWindow")
    peer = VtkWindow()  # first, since VTK closes the EGL display once as it starts
    device = open_device()
    for path in arguments.volumes:
        loaded = load_volume(path)
        peer.volume = volume = Volume(loaded.voxels, np.diag([*loaded.spacing, 1]))  # the same axes for both
        print(f"{path.name} on {device.info}")
        if arguments.only in (None, "cast"):
            ray_casting(device, peer, volume, "warm")
            ray_casting(device, peer, volume, "xray")
        if arguments.only in (None, "layers"):
            transparency(device, peer, volume, arguments.iso)
        if arguments.only in (None, "es"):
            opengl_es(volume, arguments.iso)
        if arguments.only in (None, "extraction"):
            extraction(device, volume, make_layers(volume, arguments.iso)[0].level)


if __name__ == "__main__":
    main()
