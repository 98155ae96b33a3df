// A tile is four 16x16 faces, each of them row-major.
template <typename Bits>
inline volatile tt_l1_ptr Bits* tile_element(uint32_t address, int32_t row, int32_t column) {
    const int32_t face = row / 16 * 2 + column / 16;
    return reinterpret_cast<volatile tt_l1_ptr Bits*>(address) + face * 256 + row % 16 * 16 + column % 16;
}

// A bfloat16 is the top half of a float32.
template <typename Bits, typename Value>
inline Bits top_bits(Value value) {
    return __builtin_bit_cast(uint32_t, value) >> (32 - 8 * sizeof(Bits));
}
