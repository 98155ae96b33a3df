// A chain holds every vector as a float. These steps take its bits as an integer, or a constant in its place.
#ifdef TRISC_MATH
sfpi_inline sfpi::vUInt word_of(sfpi::vFloat x) { return sfpi::as<sfpi::vUInt>(x); }
sfpi_inline unsigned word_of(unsigned constant) { return constant; }
sfpi_inline sfpi::vUInt words_of(sfpi::vFloat x) { return word_of(x); }
sfpi_inline sfpi::vUInt words_of(unsigned constant) { return constant; }
sfpi_inline sfpi::vFloat as_float(sfpi::vUInt x) { return sfpi::as<sfpi::vFloat>(x); }

// Wormhole has only a logical shift.
template <typename Number, typename Count>
sfpi_inline sfpi::vFloat lane_signed_shift(Number number, Count count) {
    const sfpi::vUInt x = words_of(number), signs = sfpi::vUInt(0) - (x >> 31);
    return as_float(((x ^ signs) >> word_of(count)) ^ signs);
}

template <typename Number, typename Count>
sfpi_inline sfpi::vFloat lane_zero_if_long_shift(Number number, Count count) {
    sfpi::vUInt x = words_of(number);
    v_if((words_of(count) >> 5) != 0) { x = 0; }
    v_endif;
    return as_float(x);
}

sfpi_inline sfpi::vFloat lane_shortened_shift(sfpi::vUInt count) {
    v_if((count >> 5) != 0) { count = 31; }
    v_endif;
    return as_float(count);
}

// Beside 1.5 * 2**23, a float's last bit is worth 1.
sfpi_inline sfpi::vFloat lane_whole_to_integer(sfpi::vFloat x) { return as_float(word_of(x + 0x1.8p23f) - 0x4B400000u); }
#endif
