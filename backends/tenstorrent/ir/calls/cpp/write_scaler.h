// reduce_tile multiplies by the first row of each face of a scaler tile.
template <typename Bits, Bits one = (0x3f800000 >> (32 - 8 * sizeof(Bits)))>
inline void write_scaler(uint32_t address) {
    for (int32_t face = 0; face < 4; ++face) {
        volatile tt_l1_ptr Bits* row = tile_element<Bits>(address, face / 2 * 16, face % 2 * 16);
        for (int32_t column = 0; column < 16; ++column) row[column] = one;
    }
}
