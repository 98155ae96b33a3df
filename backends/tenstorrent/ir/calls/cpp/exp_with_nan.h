#ifdef TRISC_MATH
// The sum holds the result's exponent and a fraction, which a shift puts in a float's fields (Schraudolph, 1999).
// A parabola then bends the mantissa to within 0.2%, and the result is rounded to bfloat16.
template <bool is_base_2>
inline void exp_face_to_bfloat16() {
    const sfpi::vFloat factor = 1.44269504f, square = 0.337138f, linear = -0.016574f;
    constexpr float constant = 0x1.5CCp-1f, bias = 512.0f + 127.0f;  // each loads in one instruction
#pragma GCC unroll 8
    for (int32_t vector = 0; vector < face_vectors; ++vector) {
        const sfpi::vFloat x = sfpi::dst_reg[0];
        const sfpi::vFloat sum = sfpi::clamp((is_base_2 ? x : x * factor) + bias, 512.0f, 512.0f + 255.0f);
        const sfpi::vFloat straight = sfpi::as<sfpi::vFloat>(bits_of(sum) << 9), mantissa = sfpi::setexp(straight, 127);
        const sfpi::vFloat y = sfpi::copyexp((mantissa * square + linear) * mantissa + constant, straight);
        sfpi::dst_reg[0] = with_nans_of(x, sfpi::convert<sfpi::vFloat16b>(y, sfpi::RoundMode::Nearest));
        sfpi::dst_reg++;
    }
}

// TT-Metal's float32 routines give NaN for NaN, but on Wormhole it may be negative.
template <auto lane>
sfpi_inline sfpi::vFloat without_sign(sfpi::vFloat x) { return magnitude_of(lane(x)); }

template <bool is_base_2, auto lane>
inline void exp_face() {
    if constexpr (DST_ACCUM_MODE) compute_face<without_sign<lane>, 1>(0, 0);
    else exp_face_to_bfloat16<is_base_2>();
}
#endif
