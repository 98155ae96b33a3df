#ifdef TRISC_MATH
inline void round_face_to_float16() {
    for (int32_t vector = 0; vector < face_vectors; ++vector) {
        sfpi::dst_reg[0] = lane_float16(sfpi::dst_reg[0]);
        sfpi::dst_reg++;
    }
}
#endif
inline void round_to_float16_tile(uint32_t dst) {
    MATH((_llk_math_eltwise_unary_sfpu_params_(round_face_to_float16, dst, VectorMode::RC)));
}
