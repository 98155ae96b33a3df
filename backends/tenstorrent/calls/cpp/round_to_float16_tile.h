// Rounds each float32 to the nearest float16, which no format of DST can do for us.
#ifdef TRISC_MATH
inline void round_face_to_float16() {
    for (int32_t vector = 0; vector < face_vectors; ++vector) {
        const sfpi::vFloat x = sfpi::dst_reg[0];
        sfpi::vUInt bits = sfpi::as<sfpi::vUInt>(x);
        bits = (bits + ((bits >> 13) & 1) + 0xFFF) & 0xFFFFE000;
        // Scaling up and down again turns what float16 cannot hold into an infinity.
        sfpi::vFloat rounded = sfpi::as<sfpi::vFloat>(bits) * 0x1p112f;
        rounded = rounded * 0x1p-112f;
        v_if(sfpi::abs(x) < 0x1p-14f) {
            // The last bit of 0.75 is worth what a subnormal float16's is.
            const sfpi::vFloat shifted = x + 0.75f;
            rounded = shifted - 0.75f;
        }
        v_endif;
        sfpi::dst_reg[0] = rounded;
        sfpi::dst_reg++;
    }
}
#endif
inline void round_to_float16_tile(uint32_t dst) {
    MATH((_llk_math_eltwise_unary_sfpu_params_(round_face_to_float16, dst, VectorMode::RC)));
}
