// The low 32 bits of the products of two DST tiles of integers, by shifting and adding.
#ifdef TRISC_MATH
inline void multiply_integer_face(uint32_t a, uint32_t b, uint32_t out) {
    for (int32_t vector = 0; vector < face_vectors; ++vector) {
        const sfpi::vUInt factor = sfpi::dst_reg[a * tile_vectors];
        sfpi::vUInt digits = sfpi::dst_reg[b * tile_vectors];
        sfpi::vUInt product = 0;
#pragma GCC unroll 0
        for (int32_t digit = 0; digit < 32; ++digit) {
            product = product << 1;
            v_if((digits >> 31) != 0) { product = product + factor; }
            v_endif;
            digits = digits << 1;
        }
        sfpi::dst_reg[out * tile_vectors] = product;
        sfpi::dst_reg++;
    }
}
#endif
inline void multiply_integer_tiles(uint32_t a, uint32_t b, uint32_t out) {
    MATH((_llk_math_eltwise_unary_sfpu_params_(multiply_integer_face, 0, VectorMode::RC, a, b, out)));
}
