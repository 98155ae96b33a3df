// SFPU code of our own. A vector is the even or the odd columns of four rows of a 16x16 face.
constexpr int32_t face_vectors = 8, tile_vectors = 32;
inline void custom_sfpu_init() { MATH(SFPU_UNARY_INIT(unused)); }
#ifdef TRISC_MATH
constexpr int32_t infinity_bits = 0x7F800000;
sfpi_inline sfpi::vInt bits_of(sfpi::vFloat x) { return sfpi::as<sfpi::vInt>(x); }
sfpi_inline sfpi::vFloat magnitude_of(sfpi::vFloat x) { return sfpi::setsgn(x, 0); }
sfpi_inline sfpi::vInt exponent_field(sfpi::vFloat x) { return sfpi::exexp(x, sfpi::ExponentMode::Biased); }
// `nearby` promises that the difference cannot overflow, and makes the test one instruction.
sfpi_inline sfpi::vBool holds_nan(sfpi::vFloat x) { return sfpi::nearby(bits_of(magnitude_of(x)) > infinity_bits); }

sfpi_inline sfpi::vFloat if_finite(sfpi::vFloat x, sfpi::vFloat otherwise) {
    v_if(sfpi::nearby(exponent_field(x) < 255)) { otherwise = x; }
    v_endif;
    return otherwise;
}

// `y`, or NaN where `x` is. Unlike that of Wormhole's arithmetic, this NaN is positive and survives a cut to 16 bits.
sfpi_inline sfpi::vFloat with_nans_of(sfpi::vFloat x, sfpi::vFloat y) {
    v_if(holds_nan(x)) { y = __builtin_nanf(""); }
    v_endif;
    return y;
}
#endif
