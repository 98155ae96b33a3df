// The first word of Threefry-2x32 with 20 rounds, as in tilelang/ir/threefry.py.
#ifdef TRISC_MATH
template <int... counts>
sfpi_inline void threefry_rounds(sfpi::vUInt& left, sfpi::vUInt& right) {
    ((left = left + right, right = ((right << counts) | (right >> (32 - counts))) ^ left), ...);
}

template <typename K0, typename K1, typename C0, typename C1>
sfpi_inline sfpi::vFloat lane_threefry(K0 key0, K1 key1, C0 counter0, C1 counter1) {
    const sfpi::vUInt k0 = words_of(key0), k1 = words_of(key1);
    sfpi::vUInt left = words_of(counter0) + k0, right = words_of(counter1) + k1;
    const sfpi::vUInt k2 = k0 ^ k1 ^ sfpi::vUInt(0x1BD11BDAu);
    threefry_rounds<13, 15, 26, 6>(left, right);
    left = left + k1, right = right + k2 + 1;
    threefry_rounds<17, 29, 16, 24>(left, right);
    left = left + k2, right = right + k0 + 2;
    threefry_rounds<13, 15, 26, 6>(left, right);
    left = left + k0, right = right + k1 + 3;
    threefry_rounds<17, 29, 16, 24>(left, right);
    left = left + k1, right = right + k2 + 4;
    threefry_rounds<13, 15, 26>(left, right);
    return as_float(left + right + k2);
}
#endif
