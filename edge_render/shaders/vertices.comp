// One vertex on each crossed edge, with a normal from the volume's gradient.
layout(std430, binding = 2) readonly buffer FirstVertices { uint first_vertices[]; };
layout(std430, binding = 3) readonly buffer Jobs { ivec2 jobs[]; };
layout(std430, binding = 4) writeonly buffer Vertices { vec2 vertices[]; };
uniform mat3 normal_matrix;

// Where a voxel equals the level, vertices of different edges would coincide and pinch the surface.
const float MARGIN = 1.0 / 512.0;
// Beside a "no data" value such as -3e38, the square of the gradient would overflow.
const float STEEPEST = 1e9;

float slope(ivec3 point, ivec3 along) {
    return value_at(point + along) - value_at(point - along);
}

void main() {
    int job = item_index();
    if (job >= item_count) return;
    int block = jobs[job].x;
    ivec3 first = first_point(block);
    uvec3 edges = crossed_edges(rows_of(block));
    uint slot = first_vertices[block] * 3u;
    while (edges != uvec3(0u)) {
        int x = findLSB(edges.x | edges.y | edges.z);
        ivec3 crossed = ivec3(edges >> x & 1u);
        ivec3 along = crossed.y == 1 ? ivec3(0, 1, 0) : crossed.z == 1 ? ivec3(0, 0, 1) : ivec3(1, 0, 0);
        edges ^= uvec3(along) << x;

        ivec3 from = first + ivec3(x, 0, 0);
        ivec3 to = from + along;
        float start = value_at(from);
        float end = value_at(to);
        float part = clamp((level - start) / (end - start), MARGIN, 1.0 - MARGIN);
        vec3 gradient = vec3(along) * mix(end - value_at(from - along), value_at(to + along) - start, part)
            + vec3(along.yzx) * mix(slope(from, along.yzx), slope(to, along.yzx), part)
            + vec3(along.zxy) * mix(slope(from, along.zxy), slope(to, along.zxy), part);
        gradient = clamp(gradient / abs(end - start), -STEEPEST, STEEPEST);
        if (dot(gradient, gradient) < 1e-8) gradient = vec3(along) * sign(end - start);

        vec3 position = vec3(from - 1) + vec3(along) * part;
        vec3 normal = -normalize(normal_matrix * gradient);
        vertices[slot++] = position.xy;
        vertices[slot++] = vec2(position.z, normal.x);
        vertices[slot++] = normal.yz;
    }
}
