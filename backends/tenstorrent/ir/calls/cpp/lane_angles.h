// Sine, cosine and tangent of any float. TT-Metal's go wrong from about 5e4 on.
#ifdef TRISC_MATH
// The bits of 1/pi. A word has 32 of them, and starts 24 after the one before.
constexpr uint32_t inverse_pi[] = {
    0x00000028, 0x28BE60DB, 0xDB939105, 0x054A7F09, 0x09D5F47D, 0x7D4D3770, 0x7036D8A5, 0xA5664F10, 0x10E4107F,
};

sfpi_inline sfpi::vFloat as_float(sfpi::vUInt x) {
    return sfpi::convert<sfpi::vFloat>(sfpi::as<sfpi::vSMag>(x), sfpi::RoundMode::Nearest);
}

struct Turned {
    sfpi::vFloat rest;  // from the nearest whole count of periods
    sfpi::vInt count;   // whose last bit is right
};

// Measures |x|, from 1/2 on, in periods of pi / 2**halvings (Payne and Hanek, 1983). Only 80 bits of 1/pi matter: those
// before them add an even count. They are multiplied 12 at a time, so that every sum is exact while it may yet cancel.
template <int32_t halvings, bool adds_half>
sfpi_inline Turned in_periods(Slot x) {
    sfpi::vUInt a = inverse_pi[0], b = inverse_pi[1], c = inverse_pi[2], d = inverse_pi[3];
    sfpi::vInt back = exponent_field(x) + (halvings - 126 - 24);
    v_block {
#pragma GCC unroll 5
        for (int32_t word = 4; word < 9; ++word) {
            v_and(back >= 0);
            a = b, b = c, c = d, d = inverse_pi[word];
            back += -24;
        }
    }
    v_endblock;
    const sfpi::vInt on = back + 24;
    a = sfpi::shft(a, on) | sfpi::shft(b, back);
    b = sfpi::shft(b, on) | sfpi::shft(c, back);
    c = sfpi::shft(c, on) | sfpi::shft(d, back);

    const sfpi::vFloat mantissa = sfpi::copyman(1.0f, x), high = nearest_multiple<-11>(mantissa), low = mantissa - high;
    const sfpi::vFloat first = as_float(a >> 8), w0 = nearest_multiple<12>(first), w1 = first - w0;
    sfpi::vFloat rest = low * w0;
    rest = high * w1 + rest;
    const sfpi::vFloat second = as_float(b >> 8) * 0x1p-24f;
    sfpi::vFloat count = low * w1 + rest;
    count = high * second + count;
    if constexpr (adds_half) count += 0.5f;
    count += 0x1.8p23f;
    rest -= count + -0x1.8p23f;
    if constexpr (adds_half) rest += 0.5f;
    const sfpi::vFloat w2 = nearest_multiple<-12>(second), w3 = second - w2;
    rest = high * w2 + rest;
    rest = low * w1 + rest;
    const sfpi::vFloat column = low * w2;
    rest += high * w3 + column;
    const sfpi::vFloat w4 = as_float(c >> 20) * 0x1p-36f;
    rest = high * w4 + rest;
    rest = low * w3 + rest;
    const sfpi::vFloat last = low * w4, tail = as_float(c << 12 >> 12) * 0x1p-56f;
    return {rest + ((high + low) * tail + last), bits_of(count)};
}

sfpi_inline sfpi::vBool is_under_half(sfpi::vFloat x) { return exponent_field(x) + -126 < 0; }

// Flips the sign of `y` where that of `sign` is set. An angle that is not finite gives NaN.
sfpi_inline sfpi::vFloat finished(sfpi::vFloat y, sfpi::vInt sign, sfpi::vFloat angle) {
    y = sfpi::copysgn(y, sign ^ bits_of(y));
    v_if(exponent_field(angle) + -255 >= 0) { y = __builtin_nanf(""); }
    v_endif;
    return y;
}

// Each polynomial has the least greatest relative error, over half a period either way.
template <bool is_cosine>
sfpi_inline sfpi::vFloat lane_sine(Slot x) {
    auto [r, count] = in_periods<0, is_cosine>(x);
    r *= 3.14159265f;
    v_if(is_under_half(x)) {
        r = is_cosine ? 1.57079633f - magnitude_of(x) : magnitude_of(x);
        count = 0;
    }
    v_endif;
    const sfpi::vFloat square = r * r;
    sfpi::vFloat y = square * 2.6048824e-6f + -1.9809218e-4f;
    y = y * square + 8.3330613e-3f;
    y = y * square + -0.16666659f;
    y = y * (r * square) + r;
    v_if(sfpi::exexp(y) >= 0) { y = sfpi::setman(y, 0); }  // rounding may have taken it past 1
    v_endif;
    return finished(y, is_cosine ? count << 31 : (count << 31) ^ bits_of(x), x);
}

sfpi_inline sfpi::vFloat lane_tangent(Slot x) {
    auto [r, count] = in_periods<1, false>(x);
    r = r * 1.5f + r * 0.070796327f;
    v_if(is_under_half(x)) {
        r = magnitude_of(x);
        count = 0;
    }
    v_endif;
    const sfpi::vFloat square = r * r;
    sfpi::vFloat y = square * 9.4464361e-3f + 3.0183196e-3f;
    y = y * square + 2.4492482e-2f;
    y = y * square + 5.3394108e-2f;
    y = y * square + 0.13339003f;
    y = y * square + 0.33333149f;
    y = y * (r * square) + r;
    count <<= 31;
    const sfpi::vFloat cotangent = reciprocal_of_number(y);
    v_if(count < 0) { y = cotangent; }
    v_endif;
    return finished(y, count ^ bits_of(x), x);
}
#endif
