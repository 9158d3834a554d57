// The triangles of each crossed cell. A vertex's number is found by counting the crossed edges before it.
layout(std430, binding = 2) readonly buffer FirstVertices { uint first_vertices[]; };
layout(std430, binding = 3) readonly buffer Jobs { ivec2 jobs[]; };
layout(std430, binding = 4) writeonly buffer Triangles { uvec4 triangles[]; };

// For each of the four rows: its first vertex, and its crossed edges along each axis.
uvec4 firsts, along_x, along_y, along_z;

uint vertex_on(uint edge, int cell) {
    uint row = edge >> 1 & 3u;
    uint axis = edge >> 3 & 3u;
    uint point = 1u << (uint(cell) + (edge & 1u));
    uint before = point - 1u;
    uint y_before = axis != 1u ? before | point : before;
    uint z_before = axis == 0u ? before | point : before;
    ivec3 counts = bitCount(uvec3(along_x[row] & before, along_y[row] & y_before, along_z[row] & z_before));
    return firsts[row] + uint(counts.x + counts.y + counts.z);
}

void main() {
    int job = item_index();
    if (job >= item_count) return;
    int block = jobs[job].x;
    int slot = jobs[job].y;
    uvec4 rows = rows_of(block);
    firsts = uvec4(first_vertices[block], first_vertices[neighbour(block, 1, 0)],
                   first_vertices[neighbour(block, 0, 1)], first_vertices[neighbour(block, 1, 1)]);
    along_x = rows ^ rows >> 1;
    along_y = rows ^ uvec4(rows.y, signs[neighbour(block, 2, 0)], rows.w, signs[neighbour(block, 2, 1)]);
    along_z = rows ^ uvec4(rows.zw, signs[neighbour(block, 0, 2)], signs[neighbour(block, 1, 2)]);
    uvec3 first = uvec3(first_point(block));
    uint first_cell = (first.z * uint(points.y) + first.y) * uint(points.x) + first.x;

    for (uint cells = crossed_cells(rows); cells != 0u; cells &= cells - 1u) {
        int cell = findLSB(cells);
        int start = case_start(rows, cell);
        int count = int(cases[start]);
        for (int i = 1; i <= count; i++) {
            uint edges = cases[start + i];
            triangles[slot++] = uvec4(vertex_on(edges, cell), vertex_on(edges >> 8, cell),
                                      vertex_on(edges >> 16, cell), first_cell + uint(cell));
        }
    }
}
