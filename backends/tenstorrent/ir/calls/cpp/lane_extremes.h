// The greater and the lesser of two, skipping NaN. The SFPU puts a NaN beyond the infinity of its sign.
#ifdef TRISC_MATH
sfpi_inline sfpi::vFloat lane_max(sfpi::vFloat a, sfpi::vFloat b) {
    auto [lesser, greater] = sfpi::min_max(a, b);
    v_if(holds_nan(greater)) { greater = lesser; }
    v_endif;
    return greater;
}

sfpi_inline sfpi::vFloat lane_min(sfpi::vFloat a, sfpi::vFloat b) {
    auto [lesser, greater] = sfpi::min_max(a, b);
    v_if(holds_nan(lesser)) { lesser = greater; }
    v_endif;
    return lesser;
}

sfpi_inline sfpi::vFloat lane_relu(sfpi::vFloat x) {
    sfpi::vFloat y = 0.0f;
    v_if(bits_of(x) >= 0 && sfpi::nearby(bits_of(x) <= infinity_bits)) { y = x; }
    v_endif;
    return y;
}

sfpi_inline sfpi::vFloat least_for_nan(sfpi::vFloat x) { return lane_max(x, -__builtin_inff()); }
#endif
