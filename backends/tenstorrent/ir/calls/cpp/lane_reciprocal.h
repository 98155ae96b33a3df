#ifdef TRISC_MATH
// Three of Newton's steps towards half the mantissa's reciprocal, from a straight line that is within a seventeenth.
sfpi_inline sfpi::vFloat lane_reciprocal(sfpi::vFloat x) {
    const sfpi::vFloat minus_twice = sfpi::copyman(-2.0f, x);
    sfpi::vFloat y = minus_twice * (2.0f / 17.0f) + 12.0f / 17.0f;
#pragma GCC unroll 3
    for (int32_t step = 0; step < 3; ++step) y = y * (minus_twice * y + 1.0f) + y;
    // This power of two is infinite for a zero, and zero for an infinity.
    const sfpi::vInt exponent = sfpi::vInt(255) - sfpi::exexp(x, sfpi::ExponentMode::Biased);
    y = sfpi::copysgn(y * sfpi::as<sfpi::vFloat>(sfpi::as<sfpi::vUInt>(exponent) << 23), x);
    v_if(sfpi::is_nan(x)) { y = x; }
    v_endif;
    return y;
}
#endif
