"""C++ of our own, for what the TT-Metal API lacks. A kernel gets only the definitions that it uses."""

FLOAT_BITS = """\
// The SFPU calls take a scalar as its bit pattern.
inline uint32_t float_bits(float value) { return __builtin_bit_cast(uint32_t, value); }
"""

TILE_ELEMENT = """\
// A tile is four 16x16 faces, each of them row-major.
template <typename Bits>
inline volatile tt_l1_ptr Bits* tile_element(uint32_t address, int32_t row, int32_t column) {
    const int32_t face = row / 16 * 2 + column / 16;
    return reinterpret_cast<volatile tt_l1_ptr Bits*>(address) + face * 256 + row % 16 * 16 + column % 16;
}

// A bfloat16 is the top half of a float32.
template <typename Bits>
inline Bits top_bits(float value) {
    return __builtin_bit_cast(uint32_t, value) >> (32 - 8 * sizeof(Bits));
}
"""

FILL_OUTSIDE = """\
// Sets those of a tile's first `rows` x `columns` elements that are not among the first `kept_*` ones.
template <typename Bits>
void fill_outside(uint32_t address, int32_t kept_rows, int32_t kept_columns, int32_t rows, int32_t columns, float value) {
    const Bits bits = top_bits<Bits>(value);
    for (int32_t row = kept_columns < columns ? 0 : kept_rows; row < rows; ++row) {
        for (int32_t column = row < kept_rows ? kept_columns : 0; column < columns;) {
            volatile tt_l1_ptr Bits* element = tile_element<Bits>(address, row, column);
            const int32_t end = column < 16 && columns > 16 ? 16 : columns;
            for (; column < end; ++column) *element++ = bits;
        }
    }
}
"""

WRITE_SCALER = """\
// reduce_tile multiplies by the first row of each face of a scaler tile.
inline void write_scaler(uint32_t address) {
    for (int32_t face = 0; face < 4; ++face) {
        volatile tt_l1_ptr uint16_t* row = tile_element<uint16_t>(address, face / 2 * 16, face % 2 * 16);
        for (int32_t column = 0; column < 16; ++column) row[column] = top_bits<uint16_t>(1.0f);
    }
}
"""

WRITE_LANE_NUMBERS = """\
// Numbers the first row and the first column from 0. Broadcasting one gives each element its own index.
inline void write_lane_numbers(uint32_t address) {
#pragma GCC unroll 32
    for (int32_t lane = 0; lane < 32; ++lane) {
        const uint16_t bits = top_bits<uint16_t>(static_cast<float>(lane));
        *tile_element<uint16_t>(address, 0, lane) = bits;
        *tile_element<uint16_t>(address, lane, 0) = bits;
    }
}
"""

FOLD_ROWS = """\
// Combines each row of a DST tile into its first column, at DST's full precision.
enum class Fold { Sum, Max, Min };
#ifdef TRISC_MATH
template <Fold fold>
sfpi_inline sfpi::vFloat fold_pair(sfpi::vFloat a, sfpi::vFloat b) {
    if constexpr (fold == Fold::Sum) return a + b;
    else if constexpr (fold == Fold::Max) return sfpi::max(a, b);
    else return sfpi::min(a, b);
}

// A vector is the even or the odd columns of four rows of a face, and a face is eight vectors.
template <Fold fold>
inline void fold_rows_of_faces() {
    for (int32_t faces = 0; faces < 2; ++faces) {
#pragma GCC unroll 0
        for (int32_t rows = 0; rows < 4; ++rows) {
            sfpi::vFloat total = fold_pair<fold>(sfpi::dst_reg[0], sfpi::dst_reg[1]);
            total = fold_pair<fold>(total, fold_pair<fold>(sfpi::dst_reg[8], sfpi::dst_reg[9]));
#pragma GCC unroll 3
            for (int32_t distance = 4; distance > 0; distance /= 2) {
                sfpi::vFloat turned = total;
#pragma GCC unroll 4
                for (int32_t step = 0; step < distance; ++step) turned = sfpi::subvec_shflror1(turned);
                total = fold_pair<fold>(total, turned);
            }
            sfpi::dst_reg[0] = total;
            sfpi::dst_reg += 2;
        }
        sfpi::dst_reg += 4;
        sfpi::dst_reg += 4;
    }
}
#endif
inline void fold_rows_tile_init() { MATH(SFPU_UNARY_INIT(unused)); }
template <Fold fold>
inline void fold_rows_tile(uint32_t dst) {
    MATH((_llk_math_eltwise_unary_sfpu_params_(fold_rows_of_faces<fold>, dst, VectorMode::RC_custom)));
}
"""
