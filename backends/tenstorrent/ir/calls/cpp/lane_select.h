#ifdef TRISC_MATH
sfpi_inline sfpi::vFloat lane_select(sfpi::vFloat condition, sfpi::vFloat a, sfpi::vFloat chosen) {
    v_if(condition != 0.0f) { chosen = a; }
    v_endif;
    return chosen;
}
#endif
