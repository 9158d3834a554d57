// A light at the eye, on both sides of the surface. Triangles are a cell wide, so vertices are lit.
uniform mat4 clip_from_voxel;
uniform vec3 toward_eye;
uniform vec4 cut_plane;
in vec3 position;
in vec3 normal;
in vec4 tint;
out vec4 lit;
out float beyond_cut;

void main() {
    float facing = abs(dot(normal, toward_eye));
    vec3 shade = tint.rgb * (0.25 + 0.7 * facing) + 0.15 * pow(max(facing, 1e-3), 24.0);
    lit = vec4(min(shade, 1.0), 1.0) * tint.a;
    beyond_cut = dot(cut_plane, vec4(position, 1.0));
    gl_Position = clip_from_voxel * vec4(position, 1.0);
}
