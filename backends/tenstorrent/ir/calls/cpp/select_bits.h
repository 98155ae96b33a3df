// A select that loads and stores its sides as integers, since the SFPU may flush a subnormal float that it stores.
#ifdef TRISC_MATH
inline void select_bits_of_face(uint32_t condition, uint32_t a, uint32_t b, uint32_t out) {
    constexpr auto raw = DST_ACCUM_MODE ? InstrModLoadStore::INT32 : InstrModLoadStore::LO16_ONLY;
    constexpr uint32_t mode = to_underlying(raw), stay = sfpi::SFPLOAD_ADDR_MODE_NOINC, tile_rows = 64;
#pragma GCC unroll 8
    for (int32_t vector = 0; vector < face_vectors; ++vector) {
        const sfpi::vFloat test = sfpi::dst_reg[condition * tile_vectors];
        sfpi::vUInt chosen = __builtin_rvtt_sfpload(b * tile_rows, mode, stay);
        const sfpi::vUInt other = __builtin_rvtt_sfpload(a * tile_rows, mode, stay);
        v_if(test != 0.0f) { chosen = other; }
        v_endif;
        __builtin_rvtt_sfpstore(chosen.get(), out * tile_rows, mode, stay);
        sfpi::dst_reg++;
    }
}
#endif
inline void select_bits(uint32_t condition, uint32_t a, uint32_t b, uint32_t out) {
    MATH((_llk_math_eltwise_unary_sfpu_params_(select_bits_of_face, 0, VectorMode::RC, condition, a, b, out)));
}
