import ctypes

import numpy as np
import pytest
from edgesmith.common.files import write_files
from edgesmith.common.preprocessing import Preprocessing
from edgesmith.firmware_gen.compiler import compile_graph
from edgesmith.tasks.options import TaskOptions
from edgesmith.tasks.runs import Batch
from edgesmith.tasks.task import Task
from support.small_models import classifier

RGB565, RGB888, YUYV, GREY = range(4)
PIXEL_BYTES = {RGB565: 2, RGB888: 3, YUYV: 2, GREY: 1}


def as_rgb(rows, pixel_format):
    if pixel_format in (RGB888, GREY):
        return rows.reshape(len(rows), -1, PIXEL_BYTES[pixel_format])
    if pixel_format == RGB565:
        bits = rows.copy().view("<u2")
        red, green, blue = bits >> 11, bits >> 5 & 63, bits & 31
        return np.dstack([red << 3 | red >> 2, green << 2 | green >> 4, blue << 3 | blue >> 2]).astype(
            np.uint8
        )
    values = rows.astype(int)
    yuv = np.dstack([values[:, ::2] - 16, *(values[:, at::4].repeat(2, axis=1) - 128 for at in (1, 3))])
    bt601 = np.array([[1.164, 0, 1.596], [1.164, -0.391, -0.813], [1.164, 2.016, 0]])
    return np.clip((yuv @ np.rint(256 * bt601).T + 128) // 256, 0, 255).astype(np.uint8)


@pytest.mark.parametrize(
    ("shape", "dtype", "preprocessing", "fit"),
    [
        ((1, 9, 14, 3), "int8", Preprocessing((104, 117, 123), (150,), bgr=True), "crop"),
        ((1, 3, 12, 7), "float32", Preprocessing((0,), (255,)), "stretch"),
        ((1, 10, 10, 1), "uint8", None, "letterbox"),
    ],
)
def test_frames_become_the_same_bytes_as_on_the_desktop(tmp_path, tool, shape, dtype, preprocessing, fit):
    graph = classifier(shape, dtype, preprocessing=preprocessing)
    graph.metadata |= TaskOptions(fit=fit).to_metadata()
    files = compile_graph(graph, "eye").files
    write_files({tmp_path / name: text for name, text in files.items()})
    strict = ("-std=c99", "-O1", "-Wall", "-Wextra", "-pedantic", "-Werror")
    tool(tmp_path, "arm-none-eabi-gcc", "-mcpu=cortex-m7", *strict, "-c", "eye_image.c")
    tool(tmp_path, "gcc", "-O1", "-shared", "-fPIC", "eye.c", "eye_image.c", "-lm", "-o", "eye.so")
    library = ctypes.CDLL(str(tmp_path / "eye.so"))
    library.eye_input.restype = ctypes.c_void_p
    picture, random = Task.of(graph).picture, np.random.default_rng(0)
    assert picture.describe() in files["eye.h"]

    sizes = [(480, 272), (2, 1), (2, 300), (600, 1), *(random.integers(1, 30, (25, 2)) * [2, 1]).tolist()]
    for width, height in sizes:
        for pixel_format, pixel_bytes in PIXEL_BYTES.items():
            padding = int(random.integers(4))
            frame = random.integers(0, 256, (height, width * pixel_bytes + padding), np.uint8)
            stride = frame.shape[1] if padding else 0
            assert library.eye_set_image(frame.tobytes(), width, height, stride, pixel_format) == 0
            expected = picture.encode(
                Batch(pixels=picture.fitted(as_rgb(frame[:, : width * pixel_bytes], pixel_format))[None])
            )[0]
            assert ctypes.string_at(library.eye_input(0), expected.nbytes) == expected.tobytes()

    for refused in [(0, 4, 0, GREY), (4, 5000, 0, GREY), (4, 4, 11, RGB888), (3, 4, 0, YUYV), (4, 4, 0, 9)]:
        assert library.eye_set_image(bytes(100), *refused) == -1
