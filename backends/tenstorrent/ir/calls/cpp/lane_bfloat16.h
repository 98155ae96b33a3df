#ifdef TRISC_MATH
// Ties go to even, where the SFPU's own rounding takes them away from zero.
sfpi_inline sfpi::vFloat lane_bfloat16(sfpi::vFloat x) {
    const sfpi::vUInt bits = sfpi::as<sfpi::vUInt>(x);
    return sfpi::as<sfpi::vFloat>((bits + ((bits << 15) >> 31) + 0x7FFF) >> 16 << 16);
}
#endif
