#ifdef TRISC_MATH
// Ties go to even, where the SFPU's own rounding takes them away from zero.
sfpi_inline sfpi::vFloat lane_bfloat16(sfpi::vFloat x) {
    const sfpi::vUInt bits = sfpi::as<sfpi::vUInt>(x);
    return sfpi::as<sfpi::vFloat>((((bits << 15) >> 31) + 0x7FFF + bits) >> 16 << 16);
}

// Rounding would turn some NaNs into an infinity or a zero.
sfpi_inline sfpi::vFloat lane_bfloat16_with_nan(sfpi::vFloat x) { return with_nans_of(x, lane_bfloat16(x)); }
#endif
