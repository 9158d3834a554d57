// Marching cubes works on blocks: rows of 31 cells along x. One word says which of a block's 32 points
// are inside, so a few bit operations find its crossed edges, and show at once if it has none.
// A point owns the edges that leave it along y, z and x, and their vertices are numbered in that order.
const int BLOCK_CELLS = 31;
const uint OWNED = 0x7fffffffu;  // the last point belongs to the next block
const int CASE_WORDS = 6;

layout(binding = 0) uniform SAMPLER voxels;
layout(std430, binding = 0) buffer Signs { uint signs[]; };
layout(std430, binding = 1) readonly buffer Cases { uint cases[]; };
uniform float level;
uniform ivec3 points;
uniform ivec3 blocks;

float value_at(ivec3 point) {
    return float(texelFetch(voxels, clamp(point, ivec3(0), points - 1), 0).r);
}

ivec3 first_point(int block) {
    int row = block / blocks.x;
    return ivec3(block % blocks.x * BLOCK_CELLS, row % blocks.y, row / blocks.y);
}

// The border is outside all round, so running over into the next plane, or stopping at the last, is right.
int neighbour(int block, int y, int z) {
    return min(block + (z * blocks.y + y) * blocks.x, blocks.x * blocks.y * blocks.z - 1);
}

// The four rows of points around a block's cells: (y, z) = (0, 0), (1, 0), (0, 1), (1, 1).
uvec4 rows_of(int block) {
    return uvec4(signs[block], signs[neighbour(block, 1, 0)], signs[neighbour(block, 0, 1)],
                 signs[neighbour(block, 1, 1)]);
}

uvec3 crossed_edges(uvec4 rows) {
    return (rows.xxx ^ uvec3(rows.x >> 1, rows.y, rows.z)) & OWNED;
}

uint crossed_cells(uvec4 rows) {
    uint some = rows.x | rows.y | rows.z | rows.w;
    uint every = rows.x & rows.y & rows.z & rows.w;
    return (some | some >> 1) & ~(every & every >> 1) & OWNED;
}

int case_start(uvec4 rows, int cell) {
    uvec4 pairs = rows >> cell & 3u;
    return int(pairs.x | pairs.y << 2 | pairs.z << 4 | pairs.w << 6) * CASE_WORDS;
}
