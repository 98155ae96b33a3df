#ifdef TRISC_MATH
// TT-Metal's polynomial, which takes two vectors at once so that neither stalls.
inline void tanh_face_to_bfloat16() {
    const sfpi::vFloat slope = ckernel::sfpu::TANH_POLY_C1;
#pragma GCC unroll 4
    for (int32_t vector = 0; vector < face_vectors; vector += 2) {
        const sfpi::vFloat a = sfpi::dst_reg[0], b = sfpi::dst_reg[1];
        sfpi::vFloat first, second;
        ckernel::sfpu::_sfpu_tanh_polynomial_x2_(first, second, a, b, slope);
        sfpi::dst_reg[0] = with_nans_of(a, sfpi::convert<sfpi::vFloat16b>(first, sfpi::RoundMode::Nearest));
        sfpi::dst_reg[1] = with_nans_of(b, sfpi::convert<sfpi::vFloat16b>(second, sfpi::RoundMode::Nearest));
        sfpi::dst_reg += 2;
    }
}

inline void tanh_face() {
    if constexpr (DST_ACCUM_MODE) ckernel::sfpu::calculate_tanh<false, true, face_vectors>();
    else tanh_face_to_bfloat16();
}
#endif
