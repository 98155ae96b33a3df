#ifdef TRISC_MATH
// A base to the power of `rest`, times two to the integer in the low bits of `shifted`. `step` is the exponent that
// makes the base 2, and `rest` is at most half of that. The polynomial has the least greatest relative error.
constexpr float to_low_bits = 0x1.8p23f;
template <typename Base>
sfpi_inline sfpi::vFloat scaled_power(sfpi::vFloat rest, sfpi::vFloat shifted) {
    constexpr double k = 1 / Base::step, k2 = k * k, k3 = k2 * k;
    sfpi::vFloat y = rest * float(1.535126131e-4 * k3 * k3) + float(1.340147816e-3 * k3 * k2);
    y = y * rest + float(9.618462946e-3 * k2 * k2);
    y = y * rest + float(5.550326137e-2 * k3);
    y = y * rest + float(0.2402264756 * k2);
    y = y * rest + float(0.6931472056 * k);
    y = y * rest + 1.0f;
    // At the two ends of the range, this power of two is zero and infinity.
    const sfpi::vFloat power = sfpi::setman(sfpi::as<sfpi::vFloat>((bits_of(shifted) << 23) + bits_of(y)), 0);
    return sfpi::setexp(y, 127) * power;
}

struct Base2 { static constexpr double step = 1; };
struct Base10 { static constexpr double step = 0.3010299956639812; };

// The step is taken off in two parts, of which the first has an exact product (Cody and Waite, 1980).
template <typename Base>
sfpi_inline sfpi::vFloat lane_exp(sfpi::vFloat x) {
    constexpr float high = int32_t(Base::step * 0x1p16) * 0x1p-16, low = Base::step - high;
    sfpi::vFloat rest = sfpi::clamp(x, float(-126.5 * Base::step), float(128.25 * Base::step));
    const sfpi::vFloat shifted = rest * float(1 / Base::step) + to_low_bits;
    const sfpi::vFloat whole = shifted + -to_low_bits;
    rest = whole * -high + rest;
    rest = whole * -low + rest;
    return with_nans_of(x, scaled_power<Base>(rest, shifted));
}
#endif
