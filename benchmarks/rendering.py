"""Ray casting, transparent surfaces and extraction beside VTK and scikit-image, on the same device.

python benchmarks/rendering.py VOLUME [--iso LOW HIGH]
"""

import argparse
import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from edgesmith.edge_render.camera import HALF_FIELD, Camera
from edgesmith.edge_render.device import Device, open_device
from edgesmith.edge_render.extraction import extract_surfaces
from edgesmith.edge_render.layers import make_layers
from edgesmith.edge_render.raycast import FINEST_STEP, RayCaster
from edgesmith.edge_render.surfaces import SurfaceRenderer
from edgesmith.edge_render.transfer import load_transfer
from edgesmith.edge_render.volume import Volume
from edgesmith.edge_render.volume_files import load_volume
from skimage.measure import marching_cubes
from skimage.metrics import structural_similarity
from vtkmodules import vtkCommonDataModel, vtkFiltersCore, vtkRenderingCore, vtkRenderingVolumeOpenGL2
from vtkmodules.util.numpy_support import numpy_to_vtk, vtk_to_numpy

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.depth_peeling import peeled_picture
from support.mesh_measures import area_and_volume, is_watertight

SIZE = (512, 512)
VIEWS = [Camera(30 + 72 * turn, 20) for turn in range(5)]


def race(title: str, runners: dict[str, Callable[[Camera], object]]) -> None:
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
        print(f"  {name:20} {wall:6.1f} ms ({wall / own_wall:4.1f}x)  CPU {cpu:6.1f} ({cpu / own_cpu:4.1f}x)")


def similarity(first: np.ndarray, second: np.ndarray) -> str:
    return f"{structural_similarity(first, second, channel_axis=2):.4f}"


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

    def __init__(self, volume: Volume) -> None:
        self.volume = volume
        self.scene = vtkRenderingCore.vtkRenderer()
        self.window = vtkRenderingCore.vtkRenderWindow()
        self.window.SetOffScreenRendering(True)
        self.window.SetMultiSamples(0)
        self.window.SetAlphaBitPlanes(True)
        self.window.SetSize(*SIZE)
        self.window.AddRenderer(self.scene)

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


def ray_casting(device: Device, peer: VtkWindow, volume: Volume, preset: str) -> None:
    transfer = load_transfer(preset, volume)
    colours, opacities = (
        vtkRenderingCore.vtkColorTransferFunction(),
        vtkCommonDataModel.vtkPiecewiseFunction(),
    )
    for value, (*rgb, opacity) in zip(transfer.values, transfer.rgba, strict=True):
        colours.AddRGBPoint(value, *rgb)
        opacities.AddPoint(value, opacity)
    mapper = vtkRenderingVolumeOpenGL2.vtkOpenGLGPUVolumeRayCastMapper()
    mapper.SetInputData(vtk_image(volume.voxels, volume.spacing))
    mapper.AutoAdjustSampleDistancesOff()
    mapper.SetSampleDistance(volume.spacing.min())
    actor = vtkRenderingCore.vtkVolume()
    actor.SetMapper(mapper)
    actor.GetProperty().SetColor(colours)
    actor.GetProperty().SetScalarOpacity(opacities)
    actor.GetProperty().SetScalarOpacityUnitDistance(volume.spacing.min())
    actor.GetProperty().SetInterpolationTypeToLinear()
    peer.scene.RemoveAllViewProps()
    peer.scene.AddVolume(actor)
    with RayCaster(device, volume, transfer) as own:
        runners = {"edgesmith": lambda camera: own.frame_ms(camera, SIZE), "VTK GPU ray caster": peer.draw}
        race(f"ray casting, {preset}, step 1", runners)
        picture = own.picture(VIEWS[0], SIZE)
        own.set_step(FINEST_STEP)
        finest = own.picture(VIEWS[0], SIZE)
    print(f"  SSIM {similarity(picture, finest)} with the finest step")
    print(f"  SSIM {similarity(picture, peer.picture(VIEWS[0]))} with VTK")


def transparency(device: Device, peer: VtkWindow, volume: Volume, levels: list[str]) -> None:
    layers = make_layers(volume, levels, opacities=[0.3, 0.6])
    image = vtk_image(np.pad(volume.voxels, 1, constant_values=volume.range[0]), volume.spacing, border=1)
    peer.scene.RemoveAllViewProps()
    peer.scene.UseDepthPeelingOn()  # with its default of 4 peels, which stops short of the exact picture
    for layer in layers:
        mapper, actor = vtkRenderingCore.vtkPolyDataMapper(), vtkRenderingCore.vtkActor()
        mapper.SetInputData(flying_edges(image, layer.level))
        mapper.ScalarVisibilityOff()
        actor.SetMapper(mapper)
        actor.GetProperty().SetColor(layer.colour)
        actor.GetProperty().SetOpacity(layer.opacity)
        peer.scene.AddActor(actor)
    with SurfaceRenderer(device, volume, layers) as own:
        runners = {"edgesmith": lambda camera: own.frame_ms(camera, SIZE), "VTK depth peeling": peer.draw}
        race(f"two transparent layers, {own.triangles:,} triangles", runners)
        assert peer.scene.GetLastRenderingUsedDepthPeeling()
        exact = peeled_picture(own, VIEWS[0], SIZE)
        print(f"  SSIM {similarity(own.picture(VIEWS[0], SIZE), exact)} with exact peeling")


def extraction(device: Device, volume: Volume, level: float) -> None:
    padded = np.pad(volume.voxels, 1, constant_values=volume.range[0])
    image = vtk_image(padded, np.ones(3))
    runners = {
        "edgesmith": lambda _: extract_surfaces(device, volume, [level]),
        "scikit-image": lambda _: marching_cubes(padded, level),
        "VTK Flying Edges": lambda _: flying_edges(image, level),
    }
    race(f"extraction at {level:g}, upload and read-back included", runners)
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
    parser.add_argument("volume", type=Path)
    parser.add_argument("--iso", nargs=2, default=["30%", "90%"])
    arguments = parser.parse_args()
    if sys.platform == "linux":
        os.environ.setdefault("VTK_DEFAULT_OPENGL_WINDOW", "vtkEGLRenderWindow")
    loaded = load_volume(arguments.volume)
    volume = Volume(loaded.voxels, np.diag([*loaded.spacing, 1]))  # both sides get the same axes
    peer = VtkWindow(volume)  # first, since VTK closes the EGL display once as it starts
    device = open_device()
    print(f"{arguments.volume.name} on {device.info}")
    ray_casting(device, peer, volume, "warm")
    ray_casting(device, peer, volume, "xray")
    transparency(device, peer, volume, arguments.iso)
    extraction(device, volume, make_layers(volume, arguments.iso)[0].level)


if __name__ == "__main__":
    main()
