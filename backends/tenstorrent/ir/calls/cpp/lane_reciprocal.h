#ifdef TRISC_MATH
// Three of Newton's steps towards half the mantissa's reciprocal, from a straight line that is within a seventeenth.
sfpi_inline sfpi::vFloat half_reciprocal_of_mantissa(sfpi::vFloat x) {
    const sfpi::vFloat minus_twice = sfpi::copyman(-2.0f, x);
    sfpi::vFloat y = minus_twice * (2.0f / 17.0f) + 12.0f / 17.0f;
#pragma GCC unroll 3
    for (int32_t step = 0; step < 3; ++step) y = y * (minus_twice * y + 1.0f) + y;
    return y;
}

sfpi_inline sfpi::vFloat reciprocal_of_number(sfpi::vFloat x) {
    const sfpi::vFloat y = half_reciprocal_of_mantissa(x);
    // This power of two is infinite for a zero, and zero for an infinity.
    return sfpi::copysgn(y * sfpi::as<sfpi::vFloat>((sfpi::vInt(255) - exponent_field(x)) << 23), x);
}

sfpi_inline sfpi::vFloat lane_reciprocal(sfpi::vFloat x) { return with_nans_of(x, reciprocal_of_number(x)); }
#endif
