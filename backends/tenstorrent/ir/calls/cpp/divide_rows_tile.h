// Divides by a tile that has one number along each row, whose reciprocal then serves four vectors.
// As in TT-Metal's division, the remainder corrects the last bit.
#ifdef TRISC_MATH
inline void divide_rows(uint32_t a, uint32_t b, uint32_t out) {
    for_each_four_rows([=]() __attribute__((always_inline)) {
        const sfpi::vFloat divisor = sfpi::dst_reg[b * tile_vectors];
        // The greatest numbers have no normal reciprocal.
        sfpi::vFloat scale = 1.0f;
        v_if(exponent_field(divisor) >= 192) { scale = 0.25f; }
        v_endif;
        const sfpi::vFloat scaled = sfpi::copysgn(divisor * scale, divisor);
        const sfpi::vFloat inverse = lane_reciprocal(scaled), minus = -scaled;
#pragma GCC unroll 4
        for (int32_t part = 0; part < 4; ++part) {
            const int32_t vector = part / 2 * face_vectors + part % 2;
            const sfpi::vFloat dividend = sfpi::dst_reg[a * tile_vectors + vector] * scale;
            sfpi::vFloat quotient = dividend * inverse;
            const sfpi::vFloat corrected = (quotient * minus + dividend) * inverse + quotient;
            v_if(exponent_field(corrected) != 255) { quotient = corrected; }
            v_endif;
            sfpi::dst_reg[out * tile_vectors + vector] = quotient;
        }
    });
}
#endif
inline void divide_rows_tile(uint32_t a, uint32_t b, uint32_t out) {
    MATH((_llk_math_eltwise_unary_sfpu_params_(divide_rows, 0, VectorMode::RC_custom, a, b, out)));
}
