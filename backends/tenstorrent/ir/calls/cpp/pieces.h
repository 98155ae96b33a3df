// A rectangle of a tensor, and its place in a block of tiles. Both start at a multiple of 16 columns.
//
// `page` is the first of the tensor's matrix, which has `across` tiles in a row; a row-major tensor has a page for each
// row. The next row is `row_step` rows and `page_step` pages further. A piece is at most `widest` columns wide.
// With no tiles `across`, the rectangle lies within `page`, which may be any.
struct Rectangle {
    uint32_t page, across, row, column, row_step, page_step, is_row_major;
    uint32_t address, block_across, block_row, block_column;
    int32_t rows, columns;
    uint32_t widest, size;
};

// A tile is four 16x16 faces, each of them row-major. These count elements.
inline uint32_t row_in_tile(uint32_t row) { return row % 32 / 16 * 512 + row % 16 * 16; }
inline uint32_t column_in_tiles(uint32_t column) { return column / 32 * 1024 + column % 32 / 16 * 256; }

// Calls `move(far, near, bytes)` for each piece that is unbroken on both sides: some rows of one face.
template <typename Accessor, typename Move>
FORCE_INLINE void for_each_piece(const Accessor& tensor, const Rectangle& r, uint8_t noc, Move move) {
    const bool has_runs = r.row_step == 1 && r.columns % 16 == 0;
    uint32_t page = r.page, row = r.row, block_row = r.block_row;
#pragma GCC unroll 0
    for (int32_t left = r.rows; left > 0;) {
        const uint32_t height = has_runs ? std::min<uint32_t>(left, 16 - std::max(row % 16, block_row % 16)) : 1;
        const uint32_t width = height == 16 ? r.widest : 16;
        const uint32_t near = r.address + (block_row / 32 * r.block_across * 1024 + row_in_tile(block_row)) * r.size;
        const uint32_t first = page + row / 32 * r.across;
        uint64_t far = 0;
#pragma GCC unroll 0
        for (int32_t done = 0; done < r.columns; done += width) {
            const uint32_t column = r.column + done;
            if (done == 0 || (!r.is_row_major && column % 32 == 0)) {
                far = r.is_row_major ? tensor.get_noc_addr(first, column * r.size, noc)
                                     : tensor.get_noc_addr(first + column / 32,
                                                           (row_in_tile(row) + column % 32 * 16) * r.size, noc);
            } else {
                far += (r.is_row_major ? 16 : 256) * r.size;
            }
            const uint32_t bytes = std::min<uint32_t>(width, r.columns - done) * height * r.size;
            move(far, near + column_in_tiles(r.block_column + done) * r.size, bytes);
        }
        left -= height, block_row += height, row += height * r.row_step, page += r.page_step;
    }
}

FORCE_INLINE Rectangle rectangle(
    uint32_t page, uint32_t across, uint32_t row, uint32_t column, uint32_t row_step, uint32_t page_step,
    uint32_t is_row_major, uint32_t address, uint32_t block_across, uint32_t block_row, uint32_t block_column,
    int32_t rows, int32_t columns, uint32_t widest, uint32_t size) {
    return {page, across, row, column, row_step, page_step, is_row_major,
            address, block_across, block_row, block_column, rows, columns, widest, size};
}

template <typename Accessor>
FORCE_INLINE void read_pieces(const Accessor& tensor, const Rectangle& r, uint8_t noc = noc_index) {
    for_each_piece(tensor, r, noc, [noc](uint64_t far, uint32_t near, uint32_t bytes) {
        noc_async_read<NOC_MAX_BURST_SIZE>(far, near, bytes, noc);
    });
}

// It sends only the rectangle's own bytes, so other cores may write the rest of a tile.
template <typename Accessor>
FORCE_INLINE void write_pieces(const Accessor& tensor, const Rectangle& r) {
    for_each_piece(tensor, r, noc_index, [](uint64_t far, uint32_t near, uint32_t bytes) {
        noc_async_write<NOC_MAX_BURST_SIZE>(near, far, bytes);
    });
}
