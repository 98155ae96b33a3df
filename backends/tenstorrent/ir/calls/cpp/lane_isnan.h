#ifdef TRISC_MATH
sfpi_inline sfpi::vFloat lane_isnan(sfpi::vFloat x) {
    sfpi::vFloat found = 0.0f;
    v_if(holds_nan(x)) { found = 1.0f; }
    v_endif;
    return found;
}
#endif
