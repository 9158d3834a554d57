// One triangle that covers the picture. Draw three vertices, with no attributes.
uniform mat4 voxel_from_clip;
out vec4 near_point;
out vec4 far_point;

void main() {
    vec2 corner = vec2(gl_VertexID == 1 ? 3.0 : -1.0, gl_VertexID == 2 ? 3.0 : -1.0);
    near_point = voxel_from_clip * vec4(corner, -1.0, 1.0);
    far_point = voxel_from_clip * vec4(corner, 1.0, 1.0);
    gl_Position = vec4(corner, 0.0, 1.0);
}
