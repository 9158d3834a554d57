"""A user's OpenGL ES program, as docs/rendering.md describes it, on a real ES context from Mesa."""

import ctypes
import json
from ctypes import byref, c_char_p, c_float, c_int, c_void_p

import numpy as np

EGL_PLATFORM_SURFACELESS, EGL_OPENGL_ES_API, EGL_CONTEXT_MAJOR_VERSION, EGL_NONE = (
    0x31DD,
    0x30A0,
    0x3098,
    0x3038,
)
EGL_OPENGL_API = 0x30A2
TEXTURE_2D, TEXTURE_3D, TEXTURE0, UNPACK_ALIGNMENT = 0x0DE1, 0x806F, 0x84C0, 0x0CF5
FILTERS, WRAPS, CLAMP_TO_EDGE = (0x2800, 0x2801), (0x2802, 0x2803, 0x8072), 0x812F
RED, RGBA, RGBA8, UNSIGNED_BYTE, HALF_FLOAT, FLOAT = 0x1903, 0x1908, 0x8058, 0x1401, 0x140B, 0x1406
FRAMEBUFFER, RENDERBUFFER, COLOR_ATTACHMENT0, COLOR_BUFFER_BIT, TRIANGLES = 0x8D40, 0x8D41, 0x8CE0, 0x4000, 4
SHADERS = {"raycast.vert": 0x8B31, "raycast.frag": 0x8B30}
SAMPLING = {"GL_NEAREST": 0x2600, "GL_LINEAR": 0x2601}
FORMATS = {
    "GL_R8": (0x8229, RED, UNSIGNED_BYTE),
    "GL_R16F": (0x822D, RED, HALF_FLOAT),
    "GL_RGBA32F": (0x8814, RGBA, FLOAT),
}


class Functions:
    def __init__(self, egl):
        self._egl = egl

    def __getattr__(self, name):
        address = self._egl.eglGetProcAddress(f"gl{name}".encode())
        return ctypes.cast(address, ctypes.CFUNCTYPE(c_int))


def exported_picture(files):
    egl = ctypes.CDLL("libEGL.so.1")
    for function in (egl.eglGetPlatformDisplay, egl.eglCreateContext, egl.eglGetProcAddress):
        function.restype = c_void_p
    display = c_void_p(egl.eglGetPlatformDisplay(EGL_PLATFORM_SURFACELESS, None, None))
    assert egl.eglInitialize(display, None, None) and egl.eglBindAPI(EGL_OPENGL_ES_API)
    version = (c_int * 3)(EGL_CONTEXT_MAJOR_VERSION, 3, EGL_NONE)
    context = c_void_p(egl.eglCreateContext(display, None, None, version))
    assert context and egl.eglMakeCurrent(display, None, None, context)
    try:
        return draw(Functions(egl), files)
    finally:
        egl.eglMakeCurrent(display, None, None, None)
        egl.eglDestroyContext(display, context)
        egl.eglBindAPI(EGL_OPENGL_API)


def draw(gl, files):
    description = json.loads(files["raycast.json"])
    program = gl.CreateProgram()
    for name, stage in SHADERS.items():
        shader = gl.CreateShader(stage)
        gl.ShaderSource(shader, 1, byref(c_char_p(files[name].encode())), None)
        gl.CompileShader(shader)
        gl.AttachShader(program, shader)
    gl.LinkProgram(program)
    gl.UseProgram(program)
    gl.PixelStorei(UNPACK_ALIGNMENT, 1)
    for unit, (name, facts) in enumerate(description["textures"].items()):
        target, upload = (
            (TEXTURE_3D, gl.TexImage3D) if len(facts["size"]) == 3 else (TEXTURE_2D, gl.TexImage2D)
        )
        internal, channels, kind = FORMATS[facts["format"]]
        gl.ActiveTexture(TEXTURE0 + unit)
        gl.BindTexture(target, unit + 1)
        upload(target, 0, internal, *facts["size"], 0, channels, kind, files[f"{name}.bin"])
        for parameter in FILTERS:
            gl.TexParameteri(target, parameter, SAMPLING[facts["filter"]])
        for parameter in WRAPS:
            gl.TexParameteri(target, parameter, CLAMP_TO_EDGE)
        gl.Uniform1i(gl.GetUniformLocation(program, name.encode()), unit)
    matrix = (c_float * 16)(*description["voxel_from_clip"])
    gl.UniformMatrix4fv(gl.GetUniformLocation(program, b"voxel_from_clip"), 1, 0, matrix)

    width, height = description["size"]
    gl.BindRenderbuffer(RENDERBUFFER, 1)
    gl.RenderbufferStorage(RENDERBUFFER, RGBA8, width, height)
    gl.BindFramebuffer(FRAMEBUFFER, 1)
    gl.FramebufferRenderbuffer(FRAMEBUFFER, COLOR_ATTACHMENT0, RENDERBUFFER, 1)
    gl.Viewport(0, 0, width, height)
    gl.Clear(COLOR_BUFFER_BIT)
    gl.DrawArrays(TRIANGLES, 0, 3)
    pixels = np.empty((height, width, 4), np.uint8)
    gl.ReadPixels(0, 0, width, height, RGBA, UNSIGNED_BYTE, c_void_p(pixels.ctypes.data))
    assert gl.GetError() == 0
    return pixels[::-1, :, :3]
