#ifdef TRISC_MATH
// The nearest float16, which no format of DST can give us.
sfpi_inline sfpi::vFloat lane_float16(sfpi::vFloat x) {
    sfpi::vUInt bits = sfpi::as<sfpi::vUInt>(x);
    bits = (bits + ((bits >> 13) & 1) + 0xFFF) & 0xFFFFE000;
    // Scaling up and down again turns what float16 cannot hold into an infinity.
    sfpi::vFloat rounded = sfpi::as<sfpi::vFloat>(bits) * 0x1p112f;
    rounded = rounded * 0x1p-112f;
    v_if(sfpi::abs(x) < 0x1p-14f) {
        // The last bit of 0.75 is worth what a subnormal float16's is.
        const sfpi::vFloat shifted = x + 0.75f;
        rounded = shifted - 0.75f;
    }
    v_endif;
    return rounded;
}

sfpi_inline sfpi::vFloat lane_float16_with_nan(sfpi::vFloat x) { return with_nans_of(x, lane_float16(x)); }
#endif
