// Applies a function of vectors to a face of DST. A `Slot` is loaded at each use, which spares a register.
#ifdef TRISC_MATH
struct Slot {
    uint32_t number;
    sfpi_inline operator sfpi::vFloat() const { return sfpi::dst_reg[number * tile_vectors]; }
};

// For a short function, whose results DST holds exactly.
template <auto lane, typename... Slots>
inline void map_face(uint32_t out, Slots... in) {
#pragma GCC unroll 8
    for (int32_t vector = 0; vector < face_vectors; ++vector) {
        sfpi::dst_reg[out * tile_vectors] = lane(Slot{uint32_t(in)}...);
        sfpi::dst_reg++;
    }
}

template <auto lane>
inline void map_face_with(uint32_t scalar_bits) {
    const sfpi::vFloat scalar = __builtin_bit_cast(float, scalar_bits);
#pragma GCC unroll 8
    for (int32_t vector = 0; vector < face_vectors; ++vector) {
        sfpi::dst_reg[0] = lane(sfpi::dst_reg[0], scalar);
        sfpi::dst_reg++;
    }
}

// For any other. Unrolling pays if the replay buffer holds it.
// A 16-bit DST cuts what is stored in it, so half its last place is added first.
template <auto lane, int32_t copies, typename... Slots>
inline void compute_face(uint32_t out, Slots... in) {
#pragma GCC unroll copies
    for (int32_t vector = 0; vector < face_vectors; ++vector) {
        sfpi::vFloat result = lane(Slot{uint32_t(in)}...);
        if constexpr (!DST_ACCUM_MODE) result = sfpi::as<sfpi::vFloat>(bits_of(result) + 0x8000);
        sfpi::dst_reg[out * tile_vectors] = result;
        sfpi::dst_reg++;
    }
}

// A subnormal number becomes the zero of its sign.
sfpi_inline sfpi::vFloat flushed(sfpi::vFloat x) {
    v_if(exponent_field(x) == 0) { x = sfpi::setman(x, 0); }
    v_endif;
    return x;
}

sfpi_inline sfpi::vFloat zero_for_nan(sfpi::vFloat x) {
    v_if(holds_nan(x)) { x = 0.0f; }
    v_endif;
    return x;
}

// The SFPU's multiply-add keeps only 27 bits of a product, so an exact one needs factors of 12 bits.
sfpi_inline sfpi::vFloat leading_12_bits(sfpi::vFloat x) {
    return sfpi::as<sfpi::vFloat>(sfpi::as<sfpi::vUInt>(x) >> 12 << 12);
}

// The nearest multiple of two to the `power`.
template <int32_t power>
sfpi_inline sfpi::vFloat nearest_multiple(sfpi::vFloat x) {
    constexpr float shift = 1.5f * (1ull << (23 + power));
    const sfpi::vFloat shifted = x + shift;
    return shifted + -shift;
}
#endif
