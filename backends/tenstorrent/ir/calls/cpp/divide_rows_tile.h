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
        // Two vectors take turns, so that neither waits for a product.
#pragma GCC unroll 2
        for (int32_t vector = 0; vector <= face_vectors; vector += face_vectors) {
            const sfpi::vFloat x = sfpi::dst_reg[a * tile_vectors + vector];
            const sfpi::vFloat y = sfpi::dst_reg[a * tile_vectors + vector + 1];
            const sfpi::vFloat dividend_x = x * scale, dividend_y = y * scale;
            const sfpi::vFloat rough_x = dividend_x * inverse, rough_y = dividend_y * inverse;
            const sfpi::vFloat rest_x = rough_x * minus + dividend_x, rest_y = rough_y * minus + dividend_y;
            const sfpi::vFloat fine_x = rest_x * inverse + rough_x, fine_y = rest_y * inverse + rough_y;
            sfpi::dst_reg[out * tile_vectors + vector] = if_finite(fine_x, rough_x);
            sfpi::dst_reg[out * tile_vectors + vector + 1] = if_finite(fine_y, rough_y);
        }
    });
}
#endif
inline void divide_rows_tile(uint32_t a, uint32_t b, uint32_t out) {
    MATH((_llk_math_eltwise_unary_sfpu_params_(divide_rows, 0, VectorMode::RC_custom, a, b, out)));
}
