#ifdef TRISC_MATH
struct TwoParts {
    sfpi::vFloat high, low;  // the first has 12 bits
};

// log2 |x| to about 29 bits. With the mantissa m near 1 and z = (m - 1) / (m + 1), ln m is 2 atanh z.
sfpi_inline TwoParts wide_log2(Slot x) {
    constexpr int32_t root_of_half = 0x3F3504F3;
    const sfpi::vUInt centred = sfpi::as<sfpi::vUInt>(bits_of(magnitude_of(x)) + (0x3F800000 - root_of_half));
    const sfpi::vFloat less = sfpi::as<sfpi::vFloat>((centred << 9 >> 9) + root_of_half) + -1.0f, minus_more = -2.0f - less;
    sfpi::vFloat inverse = minus_more * 0.23894499f + 0.98493133f;
#pragma GCC unroll 2
    for (int32_t step = 0; step < 2; ++step) inverse = inverse * (minus_more * inverse + 1.0f) + inverse;
    const sfpi::vFloat z_high = leading_12_bits(less * inverse), less_high = leading_12_bits(less);
    sfpi::vFloat rest = z_high * -2.0f + less;
    rest -= z_high * less_high;
    rest -= z_high * (less - less_high);
    const sfpi::vFloat z_low = rest * inverse, z = z_high + z_low, square = z * z;

    // 2 / ln 2 is a factor of each term. Its first 12 bits multiply the first term exactly.
    constexpr double factor = 2.8853900817779268, factor_high = 0x1.716p1;
    sfpi::vFloat tail = square * float(0.1179212627 * factor) + float(0.1426860222 * factor);
    tail = tail * square + float(0.2000016836 * factor);
    tail = tail * square + float(0.3333333282 * factor);
    rest = z_high * float(factor - factor_high);
    rest = z_low * float(factor) + rest;
    rest = tail * (z * square) + rest;
    const sfpi::vFloat whole = sfpi::as<sfpi::vFloat>((centred >> 23) + 0x4B000000) - (0x1p23f + 127.0f);
    const sfpi::vFloat high = leading_12_bits(z_high * float(factor_high) + (whole + rest));
    return {high, (z_high * float(factor_high) + (whole - high)) + rest};
}

// TT-Metal's loses up to 7 bits of a great power, and knows no zeros, infinities or NaN.
sfpi_inline sfpi::vFloat lane_pow(Slot x, Slot y) {
    auto [log_high, log_low] = wide_log2(x);
    // Beyond this bound, the power of any base but 1 overflows or vanishes.
    const sfpi::vFloat bounded = sfpi::clamp(sfpi::vFloat(y), -0x1p40f, 0x1p40f), y_high = leading_12_bits(bounded);
    const sfpi::vFloat high = y_high * log_high;
    sfpi::vFloat low = (bounded - y_high) * log_high;
    low = bounded * log_low + low;
    const sfpi::vFloat shifted = sfpi::clamp(high + low, -126.0f, 128.0f) + to_low_bits;
    const sfpi::vFloat rest = (high - (shifted + -to_low_bits)) + low;
    sfpi::vFloat power = scaled_power<Base2>(sfpi::clamp(rest, -0.5078125f, 0.5078125f), shifted);

    const sfpi::vInt of_x = exponent_field(x);
    v_if(of_x == 0 || of_x == 255) {
        power = 0.0f;
        v_if(((~of_x << 31) ^ bits_of(y)) >= 0) { power = __builtin_inff(); }
        v_endif;
    }
    v_endif;

    // From 2**23 on every float is whole, and below 2**24 its last bit says whether it is odd.
    sfpi::vFloat count = magnitude_of(y), fraction = 0.0f;
    v_if(sfpi::exexp(count) + -23 < 0) {
        count += 0x1p23f;
        fraction = (count + -0x1p23f) - magnitude_of(y);
    }
    v_endif;
    v_if(exponent_field(fraction) != 0) {
        v_if(bits_of(x) < 0 && of_x != 0 && of_x != 255) { power = __builtin_nanf(""); }
        v_endif;
    }
    v_elseif(sfpi::exexp(count) == 23) { power = sfpi::copysgn(power, (bits_of(count) << 31) & bits_of(x)); }
    v_endif;
    power = with_nans_of(y, with_nans_of(x, power));
    v_if(exponent_field(y) == 0 || bits_of(x) == 0x3F800000) { power = 1.0f; }
    v_endif;
    return power;
}
#endif
