// Between float32 and the bits of a narrower float, which has `mantissa` bits after its point and this `bias`.
#ifdef TRISC_MATH
template <int32_t mantissa, int32_t bias>
struct FloatCode {
    static constexpr float least_normal = 1.0f / (1 << (bias - 1));

    // `fields` has the exponent and the mantissa where a float32 has its own. A subnormal lacks the leading one.
    static sfpi_inline sfpi::vFloat size_of(sfpi::vFloat fields) {
        const sfpi::vFloat as_normal = sfpi::addexp(fields, 127 - bias);
        return sfpi::min(as_normal, as_normal * 2.0f + -least_normal);
    }

    // A sum with this many times a number's leading bit ends in the number's rounded digits, less the bias.
    static constexpr float shifter = (1 << (23 - mantissa)) + ((bias - 128) & 63);

    // The nearest code, with ties to even, in the top bits but for the sign's. `width` counts the sign too.
    template <int32_t width>
    static sfpi_inline sfpi::vUInt code_of(sfpi::vFloat size, sfpi::vFloat shift) {
        const sfpi::vFloat leading = sfpi::max(sfpi::setman(size, 0), least_normal);
        const sfpi::vFloat sum = leading * shift + size;
        return (sfpi::as<sfpi::vUInt>(leading) << (9 + mantissa - width)) + (sfpi::as<sfpi::vUInt>(sum) << (32 - width));
    }
};

// As an integer, since the SFPU may flush a subnormal float that it stores.
sfpi_inline void store_bits(sfpi::vUInt bits) {
    __builtin_rvtt_sfpstore(bits.get(), 0, to_underlying(InstrModLoadStore::INT32), sfpi::SFPLOAD_ADDR_MODE_NOINC);
}

// A plain move leaves a float16's sign, exponent and mantissa in a float32's, with no change of bias.
template <bool is_finite>
sfpi_inline sfpi::vFloat lane_float16_of_fields(sfpi::vFloat fields) {
    sfpi::vFloat size = FloatCode<10, 15>::size_of(magnitude_of(fields));
    if constexpr (!is_finite) {
        v_if(size >= 65536.0f) { size = sfpi::setexp(size, 255); }
        v_endif;
    }
    return sfpi::copysgn(size, fields);
}

template <bool may_be_nan>
inline void encode_float16_face() {
    using Code = FloatCode<10, 15>;
    const sfpi::vFloat shift = Code::shifter;
#pragma GCC unroll 8
    for (int32_t vector = 0; vector < face_vectors; ++vector) {
        const sfpi::vFloat x = sfpi::dst_reg[0];
        sfpi::vUInt code = Code::code_of<16>(sfpi::min(magnitude_of(x), 65536.0f), shift);
        if constexpr (may_be_nan) {
            // It keeps the top of its payload, which must not be zero.
            const sfpi::vFloat payload = sfpi::max(magnitude_of(x), __builtin_bit_cast(float, infinity_bits + 0x2000));
            v_if(holds_nan(x)) { code = sfpi::as<sfpi::vUInt>(payload) << 3; }
            v_endif;
        }
        store_bits(sfpi::as<sfpi::vUInt>(sfpi::copysgn(sfpi::as<sfpi::vFloat>(code), x)));
        sfpi::dst_reg++;
    }
}

// e4m3 or e5m2. The unpacker leaves its sign in a float32's, and its other bits from bit 13 up.
template <int32_t mantissa>
struct Float8 {
    using Code = FloatCode<mantissa, (1 << (6 - mantissa)) - 1>;
    static constexpr float past_greatest = mantissa == 3 ? 480.0f : 65536.0f;

    template <bool is_finite>
    static sfpi_inline sfpi::vFloat decode(sfpi::vFloat fields) {
        const sfpi::vUInt in_place = sfpi::as<sfpi::vUInt>(fields) << (10 - mantissa);
        sfpi::vFloat size = Code::size_of(sfpi::as<sfpi::vFloat>(in_place));
        if constexpr (!is_finite) {
            v_if(size >= past_greatest) { size = sfpi::setexp(size, 255); }
            v_endif;
        }
        return sfpi::copysgn(size, fields);
    }

    template <bool tests_for_nan>
    static sfpi_inline sfpi::vFloat encode(sfpi::vFloat x) {
        sfpi::vUInt code = Code::template code_of<8>(sfpi::min(magnitude_of(x), past_greatest), Code::shifter);
        if constexpr (tests_for_nan) {
            v_if(holds_nan(x)) { code = 0x7E000000u; }
            v_endif;
        }
        return sfpi::as<sfpi::vFloat>(sfpi::as<sfpi::vUInt>(sfpi::copysgn(sfpi::as<sfpi::vFloat>(code), x)) >> 24);
    }
};

// Some bits of an unsigned byte, which the unpacker leaves from bit 13 up.
template <int32_t lowest, int32_t width, bool is_turned>
sfpi_inline sfpi::vFloat lane_field(sfpi::vFloat fields) {
    const sfpi::vFloat at_top = sfpi::as<sfpi::vFloat>(sfpi::as<sfpi::vUInt>(fields) << (19 - lowest - width));
    if constexpr (is_turned) return sfpi::as<sfpi::vFloat>(sfpi::as<sfpi::vUInt>(-at_top) >> (32 - width));
    return sfpi::as<sfpi::vFloat>(sfpi::as<sfpi::vUInt>(at_top) >> (32 - width));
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
