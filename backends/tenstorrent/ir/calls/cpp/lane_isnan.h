#ifdef TRISC_MATH
sfpi_inline sfpi::vFloat lane_isnan(sfpi::vFloat x) {
    sfpi::vFloat found = 0.0f;
    v_if(sfpi::vInt(0x7F800000) - sfpi::as<sfpi::vInt>(sfpi::setsgn(x, 0)) < 0) { found = 1.0f; }
    v_endif;
    return found;
}
#endif
