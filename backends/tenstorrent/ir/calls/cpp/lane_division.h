#ifdef TRISC_MATH
// a / b rounded to nearest, for a floor to take, which would magnify the last bit that TT-Metal's division may miss.
// A subnormal quotient becomes the least normal number, which has the same floor.
sfpi_inline sfpi::vFloat lane_quotient(Slot a, Slot b) {
    const sfpi::vFloat inverse = sfpi::addexp(half_reciprocal_of_mantissa(b), 1);
    sfpi::vFloat rest = sfpi::copyman(1.0f, a);
    sfpi::vFloat low = rest * inverse;
    const sfpi::vFloat high = leading_12_bits(low), minus_b = sfpi::copyman(-1.0f, b);
    low -= high;
    const sfpi::vFloat minus_high = leading_12_bits(minus_b), minus_low = minus_b - minus_high;
    rest = high * minus_high + rest;
    rest = high * minus_low + rest;
    rest = low * minus_high + rest;
    rest = low * minus_low + rest;
    const sfpi::vFloat ratio = rest * inverse + (high + low);

    const sfpi::vInt of_a = exponent_field(a), of_b = exponent_field(b), exponent = exponent_field(ratio) + of_a - of_b;
    sfpi::vFloat y = sfpi::setexp(ratio, exponent);
    v_if(exponent + -255 >= 0) { y = __builtin_inff(); }
    v_elseif(exponent + 23 < 0) { y = 0.0f; }
    v_elseif(exponent + -1 < 0) { y = 0x1p-126f; }
    v_endif;
    v_if(of_b == 0) { y = magnitude_of(a) * __builtin_inff(); }
    v_elseif(of_b == 255) { y = with_nans_of(b, magnitude_of(a) * 0.0f); }
    v_elseif(of_a == 0 || of_a == 255) { y = flushed(a); }
    v_endif;
    return sfpi::copysgn(y, bits_of(a) ^ bits_of(b));
}

// Long division of the mantissas, 12 bits at a time, in which nothing is rounded.
sfpi_inline sfpi::vFloat lane_fmod(Slot a, Slot b) {
    const sfpi::vFloat inverse = sfpi::addexp(half_reciprocal_of_mantissa(b), 1), minus_b = sfpi::copyman(-1.0f, b);
    const sfpi::vFloat minus_high = nearest_multiple<-11>(minus_b), minus_low = minus_b - minus_high;
    const auto reduced = [&](sfpi::vFloat rest) __attribute__((always_inline)) {
        const sfpi::vFloat digit = nearest_multiple<0>(rest * inverse);
        rest = digit * minus_high + rest;
        return digit * minus_low + rest;
    };
    sfpi::vFloat rest = sfpi::copyman(0.25f, a);
    sfpi::vInt places = exponent_field(a) - exponent_field(b) + (2 - 12);
    v_block {
#pragma GCC unroll 3
        for (int32_t step = 0; step < 255 / 12; ++step) {
            v_and(places >= 0);
            rest = reduced(rest * 0x1p12f);
            places += -12;
        }
    }
    v_endblock;
    rest = reduced(rest * sfpi::as<sfpi::vFloat>((places + (127 + 12)) << 23));
    v_if(bits_of(rest) < 0) { rest += sfpi::copyman(1.0f, b); }
    v_endif;
    rest = sfpi::copysgn(rest * sfpi::setman(b, 0), sfpi::vFloat(a));
    v_if(bits_of(magnitude_of(a)) - bits_of(magnitude_of(b)) < 0) { rest = a; }
    v_endif;
    v_if(exponent_field(b) == 0 || exponent_field(a) == 255) { rest = __builtin_nanf(""); }
    v_endif;
    return with_nans_of(b, rest);
}
#endif
