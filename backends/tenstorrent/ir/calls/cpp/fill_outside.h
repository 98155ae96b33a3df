// Sets those of a tile's first `rows` x `columns` elements that are not among the first `kept_*` ones. A store to L1
// is slow, so it stores whole words, and may set the rest of a face's row too.
template <typename Bits, typename Value>
void fill_outside(
    uint32_t address, int32_t kept_rows, int32_t kept_columns, int32_t rows, int32_t columns, Value value) {
    if (kept_rows >= rows && kept_columns >= columns) return;
    constexpr int32_t in_a_word = 4 / sizeof(Bits), words_in_a_row = 16 / in_a_word;
    const Bits bits = top_bits<Bits>(value);
    const uint32_t word = bits * (0xffffffffu / static_cast<Bits>(-1));
    for (int32_t top = 0; top < rows; top += 16) {
        const int32_t height = rows - top < 16 ? rows - top : 16;
        for (int32_t left = 0; left < columns; left += 16) {
            volatile tt_l1_ptr Bits* face = tile_element<Bits>(address, top, left);
            auto* words = reinterpret_cast<volatile tt_l1_ptr uint32_t*>(face);
            int32_t kept = kept_rows <= top || kept_columns <= left ? 0 : kept_rows - top;
            kept = kept < height ? kept : height;
            for (int32_t column = kept_columns - left; kept > 0 && column < 16 && left + column < columns;) {
                if (column % in_a_word != 0) {
                    for (int32_t row = 0; row < kept; ++row) face[row * 16 + column] = bits;
                    ++column;
                } else {
                    for (int32_t row = 0; row < kept; ++row) words[row * words_in_a_row + column / in_a_word] = word;
                    column += in_a_word;
                }
            }
            for (int32_t row = kept; row < height; ++row) {
#pragma GCC unroll 16
                for (int32_t n = 0; n < words_in_a_row; ++n) words[row * words_in_a_row + n] = word;
            }
        }
    }
}
