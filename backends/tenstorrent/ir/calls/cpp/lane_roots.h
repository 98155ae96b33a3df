#ifdef TRISC_MATH
// Newton's steps, from a first guess that halves and negates the exponent (Lomont, 2003).
template <int32_t steps>
sfpi_inline sfpi::vFloat rsqrt_of_normal(sfpi::vFloat x) {
    const sfpi::vInt halved = sfpi::as<sfpi::vInt>(sfpi::as<sfpi::vUInt>(x) >> 1);
    sfpi::vFloat y = sfpi::as<sfpi::vFloat>(sfpi::vInt(0x5F375A86) - halved);
#pragma GCC unroll 3
    for (int32_t step = 0; step < steps; ++step) y = y * ((x * y) * (y * -0.5f) + 0.5f) + y;
    return y;
}

sfpi_inline sfpi::vFloat lane_rsqrt(sfpi::vFloat x) {
    sfpi::vFloat y = rsqrt_of_normal<3>(x);
    v_if(sfpi::as<sfpi::vInt>(x) == 0x7F800000) { y = 0.0f; }
    v_elseif(sfpi::exexp(x, sfpi::ExponentMode::Biased) == 0) { y = sfpi::copysgn(sfpi::vFloat(__builtin_inff()), x); }
    v_elseif(x < 0.0f) { y = __builtin_nanf(""); }
    v_endif;
    return y;
}

sfpi_inline sfpi::vFloat lane_sqrt(sfpi::vFloat x) {
    sfpi::vFloat y = x * lane_rsqrt(x);
    v_if(sfpi::as<sfpi::vInt>(x) == 0x7F800000) { y = x; }
    v_elseif(sfpi::exexp(x, sfpi::ExponentMode::Biased) == 0) { y = 0.0f; }
    v_endif;
    return y;
}
#endif
