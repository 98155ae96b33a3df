#ifdef TRISC_MATH
// Three of Newton's steps on the mantissa, from a straight line that is within a seventeenth.
sfpi_inline sfpi::vFloat lane_reciprocal(sfpi::vFloat x) {
    const sfpi::vFloat minus_mantissa = sfpi::copyman(-1.0f, x);
    sfpi::vFloat y = minus_mantissa * (8.0f / 17.0f) + 24.0f / 17.0f;
#pragma GCC unroll 3
    for (int32_t step = 0; step < 3; ++step) y = y * (minus_mantissa * y + 1.0f) + y;
    const sfpi::vInt exponent = sfpi::exexp(x, sfpi::ExponentMode::Biased);
    y = y * sfpi::as<sfpi::vFloat>(sfpi::as<sfpi::vUInt>(sfpi::vInt(254) - exponent) << 23);
    v_if(exponent == 0) { y = __builtin_inff(); }
    v_elseif(exponent == 255) { y = 0.0f; }
    v_endif;
    v_if(sfpi::is_nan(x)) { y = x; }
    v_endif;
    return sfpi::copysgn(y, x);
}
#endif
