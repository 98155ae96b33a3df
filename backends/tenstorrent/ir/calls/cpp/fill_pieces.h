// A narrow element is the top of `value`.
template <typename Value>
inline uint32_t filling_word(Value value, uint32_t size) {
    const uint32_t bits = __builtin_bit_cast(uint32_t, value);
    return size == 4 ? bits : size == 2 ? (bits >> 16) * 0x10001 : (bits >> 24) * 0x1010101;
}

// Sets a rectangle of a block of tiles, whose columns are whole faces. A store to L1 is slow, so zeros are read from
// those that the firmware keeps, and land at the read barrier.
template <typename Value>
inline void fill_pieces(
    uint32_t address, uint32_t block_across, uint32_t block_row, uint32_t block_column, int32_t rows, int32_t columns,
    uint32_t size, Value value) {
    const uint32_t word = filling_word(value, size), most = std::min<uint32_t>(MEM_ZEROS_SIZE / 16 / size, 16);
    const uint64_t zeros = get_noc_addr(MEM_ZEROS_BASE);
    for (uint32_t height; rows > 0; rows -= height, block_row += height) {
        height = std::min<uint32_t>(rows, most - block_row % most);
        const uint32_t line = address + (block_row / 32 * block_across * 1024 + row_in_tile(block_row)) * size;
        for (int32_t done = 0; done < columns; done += 16) {
            const uint32_t start = line + column_in_tiles(block_column + done) * size, bytes = height * 16 * size;
            if (word == 0) noc_async_read<NOC_MAX_BURST_SIZE>(zeros, start, bytes);
            for (uint32_t at = start; word != 0 && at != start + bytes; at += 4) {
                *reinterpret_cast<volatile tt_l1_ptr uint32_t*>(at) = word;
            }
        }
    }
}

// Sets the first `rows` rows of a block from `block_column` to the end of its face.
template <typename Value>
inline void fill_edge(
    uint32_t address, uint32_t block_across, uint32_t block_column, int32_t rows, uint32_t size, Value value) {
    const uint32_t word = filling_word(value, size), face = address + column_in_tiles(block_column) * size;
    for (int32_t row = 0; row < rows; ++row) {
        const uint32_t start = face + (row / 32 * block_across * 1024 + row_in_tile(row)) * size;
        uint32_t at = start + block_column % 16 * size;
        for (; at % 4 != 0; ++at) *reinterpret_cast<volatile tt_l1_ptr uint8_t*>(at) = word >> at % 4 * 8;
        for (; at != start + 16 * size; at += 4) *reinterpret_cast<volatile tt_l1_ptr uint32_t*>(at) = word;
    }
}
