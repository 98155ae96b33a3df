// The parts of the codecs that are more than an instruction.
#ifdef TRISC_MATH
// A size from `past_greatest` up stands for an infinity or a NaN, whose payload is its mantissa.
template <int32_t past_greatest>
sfpi_inline sfpi::vFloat with_specials(sfpi::vFloat size) {
    v_if(sfpi::nearby(bits_of(size) >= __builtin_bit_cast(int32_t, float(past_greatest)))) { size = sfpi::setexp(size, 255); }
    v_endif;
    return size;
}

// For a code at the top of its word, with five bits of exponent. A NaN keeps its payload's top, unless that is zero.
template <int32_t mantissa>
sfpi_inline sfpi::vFloat with_nan_codes(sfpi::vFloat code, sfpi::vFloat x) {
    const sfpi::vFloat size = magnitude_of(x);
    v_if(sfpi::nearby(bits_of(size) > infinity_bits)) {
        const sfpi::vFloat payload = sfpi::max(size, __builtin_bit_cast(float, infinity_bits + (1 << (23 - mantissa))));
        code = sfpi::as<sfpi::vFloat>(sfpi::as<sfpi::vUInt>(payload) << 3);
    }
    v_endif;
    return code;
}

// As an integer, since the SFPU may flush a subnormal float that it stores.
sfpi_inline void store_bits(sfpi::vUInt bits) {
    __builtin_rvtt_sfpstore(bits.get(), 0, to_underlying(InstrModLoadStore::INT32), sfpi::SFPLOAD_ADDR_MODE_NOINC);
}

inline void pair_bytes_of_face() {
#pragma GCC unroll 8
    for (int32_t vector = 0; vector < face_vectors; ++vector) {
        const sfpi::vUInt upper = sfpi::dst_reg[0], lower = sfpi::dst_reg[2 * face_vectors];
        store_bits((upper << 24 >> 8) | (lower << 24));
        sfpi::dst_reg++;
    }
}
#endif
