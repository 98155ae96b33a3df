// Chooses by a comparison of two floats. Adding zero first turns -0 and subnormal numbers into 0.
#ifdef TRISC_MATH
sfpi_inline sfpi::vFloat lane_if_eq(sfpi::vFloat a, sfpi::vFloat b, sfpi::vFloat then, sfpi::vFloat chosen) {
    a += 0.0f, b += 0.0f;
    v_if(!holds_nan(a) && (bits_of(a) ^ bits_of(b)) == 0) { chosen = then; }
    v_endif;
    return chosen;
}

template <bool or_equal>
sfpi_inline sfpi::vFloat lane_if_less(sfpi::vFloat a, sfpi::vFloat b, sfpi::vFloat then, sfpi::vFloat chosen) {
    a += 0.0f, b += 0.0f;
    v_if(!holds_nan(a) && !holds_nan(b)) {
        const sfpi::vInt least = bits_of(sfpi::min(a, b));
        if constexpr (or_equal) {
            v_and((least ^ bits_of(a)) == 0);
        } else {
            v_and((least ^ bits_of(b)) != 0);
        }
        chosen = then;
    }
    v_endif;
    return chosen;
}
#endif
