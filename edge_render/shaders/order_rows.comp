// Where each row of cells goes. Along an axis, what lies before the eye keeps its order, and the rest
// follows it backwards, so that the eye's own plane, row or cell comes last.
layout(std430, binding = 0) readonly buffer Cells { uvec4 cells[]; };  // first triangle, count, cell, normal
layout(std430, binding = 1) writeonly buffer Rows { uvec2 rows[]; };
layout(std430, binding = 2) readonly buffer RowCells { uint row_cells[]; };
uniform ivec3 points;
uniform ivec3 eye_cell;

uint first_triangle(int y, int z) {
    return cells[row_cells[z * points.y + y]].x;
}

// The place of the triangles [start, end) among [parent_start, parent_end), which the eye divides at split.
uint offset_in(uint start, uint end, uint parent_start, uint parent_end, uint split) {
    return start < split ? start - parent_start : split - parent_start + parent_end - end;
}

void main() {
    int row = item_index();
    if (row >= item_count) return;
    int y = row % points.y;
    int z = row / points.y;
    ivec3 divide = max(eye_cell, 0);

    uint low = row_cells[row];
    uint high = row_cells[row + 1];
    uint start = cells[low].x;
    uint end = cells[high].x;
    while (low < high) {
        uint middle = (low + high) / 2u;
        if (cells[middle].z - uint(row) * uint(points.x) < uint(divide.x)) low = middle + 1u;
        else high = middle;
    }
    uint split = cells[low].x;

    uint plane_start = first_triangle(0, z);
    uint plane_end = first_triangle(0, z + 1);
    uint place = offset_in(plane_start, plane_end, 0u, first_triangle(0, points.z), first_triangle(0, divide.z))
        + offset_in(start, end, plane_start, plane_end, first_triangle(divide.y, z));
    // A cell before the eye adds its start to the first of these; the others take their end from the second.
    rows[row] = uvec2(place - start, place + split - start + end);
}
