// Each block's vertices and triangles. Blocks with neither are skipped from here on.
layout(std430, binding = 2) writeonly buffer Counts { uint counts[]; };

void main() {
    int block = item_index();
    if (block >= item_count) return;
    uvec4 rows = rows_of(block);
    ivec3 vertices = bitCount(crossed_edges(rows));
    uint triangles = 0u;
    for (uint cells = crossed_cells(rows); cells != 0u; cells &= cells - 1u) {
        triangles += cases[case_start(rows, findLSB(cells))];
    }
    counts[block] = uint(vertices.x + vertices.y + vertices.z) | triangles << 16;
}
