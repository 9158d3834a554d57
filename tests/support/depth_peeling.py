"""Exact depth peeling, the yardstick for the order of transparent triangles."""

import moderngl
import numpy as np
from edgesmith.edge_render.allocations import temporary_allocations
from edgesmith.edge_render.device import set_uniforms, shader_text
from edgesmith.edge_render.mesh import joined_faces

PEEL = """#version 330 core
uniform sampler2D peeled;
in vec4 lit;
out vec4 colour;
void main() {
    if (gl_FragCoord.z <= texelFetch(peeled, ivec2(gl_FragCoord.xy), 0).r) discard;
    colour = lit;
    gl_FragDepth = gl_FragCoord.z;
}
"""


def peeled_picture(renderer, camera, size):
    """The renderer's triangles in no order, peeled until none is left, and blended in floating point."""
    context = renderer.device.context
    with temporary_allocations(renderer.device) as allocations:
        keep = allocations.keep
        program = keep(
            context.program(
                vertex_shader="#version 330 core\n" + shader_text("surface.vert"), fragment_shader=PEEL
            )
        )
        matrix = camera.clip_from_voxel(renderer.volume, size)
        set_uniforms(program, {"clip_from_voxel": matrix, "toward_eye": camera.toward_eye})
        faces = allocations.buffer(joined_faces(renderer.meshes, [mesh.faces for mesh in renderer.meshes]))
        array = keep(context.vertex_array(program, renderer.attributes, faces))
        colour = keep(context.texture(size, 4, dtype="f4"))
        targets = [keep(context.framebuffer([colour], keep(context.depth_texture(size)))) for _ in range(2)]
        for target in targets:
            target.depth_attachment.compare_func = ""
            target.depth_attachment.filter = moderngl.NEAREST, moderngl.NEAREST
            target.clear(depth=0)
        context.enable_only(moderngl.DEPTH_TEST)
        total = np.zeros((size[1], size[0], 4))
        for _ in range(200):
            targets.reverse()
            targets[0].use()
            targets[0].clear(0, 0, 0, 0, depth=1)
            targets[1].depth_attachment.use(0)
            array.render()
            layer = np.frombuffer(colour.read(), np.float32).reshape(total.shape)
            seen = (1 - total[..., 3:]) * layer
            total += seen
            if seen.max() < 1e-3:
                break
            # Rounding to the depth buffer's 24 bits must not let the same surface through again.
            depth = np.frombuffer(targets[0].depth_attachment.read(), np.float32)
            targets[0].depth_attachment.write(np.minimum(depth + np.float32(2**-22), 1))
    picture = total[..., :3] + (1 - total[..., 3:]) * renderer.background
    return np.round(picture[::-1] * 255).astype(np.uint8)
