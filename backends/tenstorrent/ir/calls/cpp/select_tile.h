// where_tile for a 16-bit DST.
#ifdef TRISC_MATH
inline void select_face(uint32_t condition, uint32_t a, uint32_t b, uint32_t out) {
    for (int32_t vector = 0; vector < face_vectors; ++vector) {
        const sfpi::vFloat test = sfpi::dst_reg[condition * tile_vectors];
        sfpi::vFloat chosen = sfpi::dst_reg[b * tile_vectors];
        v_if(test != 0.0f) { chosen = sfpi::dst_reg[a * tile_vectors]; }
        v_endif;
        sfpi::dst_reg[out * tile_vectors] = chosen;
        sfpi::dst_reg++;
    }
}
#endif
inline void select_tile(uint32_t condition, uint32_t a, uint32_t b, uint32_t out) {
    MATH((_llk_math_eltwise_unary_sfpu_params_(select_face, 0, VectorMode::RC, condition, a, b, out)));
}
