#ifdef TRISC_MATH
// Taylor's series for twice the power of the fraction, times half that of the nearest integer.
sfpi_inline sfpi::vFloat lane_exp2(sfpi::vFloat x) {
    constexpr float to_integer = 0x1.8p23f + 126.0f;  // adding it leaves the half's exponent in the low bits
    sfpi::vFloat fraction = sfpi::clamp(x, -126.0f, 129.0f);
    const sfpi::vFloat shifted = fraction + to_integer;
    fraction = fraction - (shifted - to_integer);
    sfpi::vFloat y = fraction * 3.0807061e-4f + 2.6667116e-3f;
    y = y * fraction + 1.9236258e-2f;
    y = y * fraction + 0.11100822f;
    y = y * fraction + 0.48045301f;
    y = y * fraction + 1.3862944f;
    y = y * fraction + 2.0f;
    y = y * sfpi::as<sfpi::vFloat>(sfpi::as<sfpi::vUInt>(shifted) << 23);
    v_if(sfpi::is_nan(x)) { y = x; }
    v_endif;
    return y;
}
#endif
