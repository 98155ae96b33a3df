// Copies one element from the tile at `source` to the tile at `target`.
template <typename Bits>
inline void copy_element(
    uint32_t source, int32_t source_row, int32_t source_column, uint32_t target, int32_t row, int32_t column) {
    *tile_element<Bits>(target, row, column) = *tile_element<Bits>(source, source_row, source_column);
}
