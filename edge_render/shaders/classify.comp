// Which points of each block are inside.
void main() {
    int block = item_index();
    if (block >= item_count) return;
    ivec3 first = first_point(block);
    uint inside = 0u;
    for (int x = 0; x <= BLOCK_CELLS; x++) {
        inside |= uint(value_at(first + ivec3(x, 0, 0)) >= level) << x;
    }
    signs[block] = inside;
}
