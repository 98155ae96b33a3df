#ifdef TRISC_MATH
// Both sides are scaled by a power of two, as their own squares may overflow or vanish.
sfpi_inline sfpi::vFloat lane_hypot(sfpi::vFloat a, sfpi::vFloat b) {
    auto [shorter, longer] = sfpi::min_max(magnitude_of(a), magnitude_of(b));
    const sfpi::vFloat x = sfpi::setexp(longer, 128), y = shorter * sfpi::as<sfpi::vFloat>(~bits_of(longer) & infinity_bits);
    const sfpi::vFloat sum = x * x + y * y, inverse = rsqrt_of_normal<2>(sum), root = sum * inverse;
    sfpi::vFloat length = ((sum - root * root) * (inverse * 0.25f) + root * 0.5f) * sfpi::setman(longer, 0);
    const sfpi::vInt exponent = exponent_field(longer);
    v_if(exponent == 0 || exponent == 255 || exponent_field(shorter) - exponent + 13 < 0) { length = longer; }
    v_endif;
    v_if(bits_of(shorter) == infinity_bits) { length = shorter; }  // even beside a NaN
    v_endif;
    return length;
}
#endif
