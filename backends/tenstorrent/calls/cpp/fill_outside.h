// Sets those of a tile's first `rows` x `columns` elements that are not among the first `kept_*` ones.
template <typename Bits, typename Value>
void fill_outside(
    uint32_t address, int32_t kept_rows, int32_t kept_columns, int32_t rows, int32_t columns, Value value) {
    const Bits bits = top_bits<Bits>(value);
    for (int32_t row = kept_columns < columns ? 0 : kept_rows; row < rows; ++row) {
        for (int32_t column = row < kept_rows ? kept_columns : 0; column < columns;) {
            volatile tt_l1_ptr Bits* element = tile_element<Bits>(address, row, column);
            const int32_t end = column < 16 && columns > 16 ? 16 : columns;
            for (; column < end; ++column) *element++ = bits;
        }
    }
}
