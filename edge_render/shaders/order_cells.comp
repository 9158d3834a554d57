// Copy each cell's triangles to their place in the drawing order.
struct Face { uint a, b, c; };
layout(std430, binding = 0) readonly buffer Cells { uvec4 cells[]; };  // first triangle, count, cell, normal
layout(std430, binding = 1) readonly buffer Rows { uvec2 rows[]; };
layout(std430, binding = 3) readonly buffer Faces { Face faces[]; };
layout(std430, binding = 4) writeonly buffer Ordered { Face ordered[]; };
uniform ivec3 points;
uniform ivec3 eye_cell;
uniform vec3 eye;

void main() {
    int index = item_index();
    if (index >= item_count) return;
    uvec4 cell = cells[index];
    uint start = cell.x;
    uint count = cell.y;
    uint row = cell.z / uint(points.x);
    uint z = row / uint(points.y);
    ivec3 place = ivec3(cell.z - row * uint(points.x), row - z * uint(points.y), z);
    uint target = place.x < eye_cell.x ? rows[row].x + start : rows[row].y - start - count;
    // Seen from outside, the highest level is the farthest.
    bool falling = dot(unpackSnorm4x8(cell.w).xyz, eye - 0.5 - vec3(place)) > 0.0;
    for (uint i = 0u; i < count; i++) {
        ordered[target + i] = faces[start + (falling ? count - 1u - i : i)];
    }
}
