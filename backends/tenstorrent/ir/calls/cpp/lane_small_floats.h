// What the formats of small_floats.h do to one number, for a vector.
#ifdef TRISC_MATH
constexpr float power_of_two(int32_t exponent) { return __builtin_bit_cast(float, uint32_t(exponent + 127) << 23); }

template <typename Format>
struct Lanewise;

template <uint32_t Width, uint32_t Mantissa, int32_t LeastExponent, uint32_t Greatest, Specials Kind>
struct Lanewise<SmallFloat<Width, Mantissa, LeastExponent, Greatest, Kind>> {
    using Format = SmallFloat<Width, Mantissa, LeastExponent, Greatest, Kind>;
    static constexpr unsigned spare = Format::spare, sign = Format::sign, rebias = Format::rebias << spare;
    static constexpr int32_t greatest_bits = (Greatest << spare) + rebias;
    static constexpr float least_normal = power_of_two(LeastExponent);

    // Adding a power of two whose last bit is worth what the format's is makes the SFPU's own adder round.
    static sfpi_inline sfpi::vFloat round(sfpi::vFloat x) {
        constexpr float scale = power_of_two(spare);
        constexpr int32_t last_in_range = greatest_bits + (1 << (spare - 1)) - (Greatest & 1);
        const sfpi::vFloat size = magnitude_of(x), binade = sfpi::max(sfpi::setman(size, 0), least_normal);
        const sfpi::vFloat shifted = binade * scale + size;
        sfpi::vFloat rounded = binade * -scale + shifted;
        v_if(sfpi::nearby(bits_of(size) > last_in_range)) {
            rounded = Kind == Specials::Ieee ? __builtin_inff() : __builtin_nanf("");
        }
        v_endif;
        if constexpr (Kind == Specials::Ieee) rounded = with_nans_of(size, rounded);
        if constexpr (Kind != Specials::UnsignedZero) return sfpi::copysgn(rounded, x);
        v_if(bits_of(rounded) != 0) { rounded = sfpi::copysgn(rounded, x); }
        v_endif;
        return rounded;
    }

    // A subnormal code is first read with a leading one, which is then taken off.
    static sfpi_inline sfpi::vFloat decode(sfpi::vUInt code) {
        const sfpi::vUInt at_top = code << (32 - Width);
        const sfpi::vFloat normal = as_float((at_top << 1 >> (33 - Width - spare)) + rebias);
        sfpi::vFloat size = sfpi::min(normal, normal * 2.0f - least_normal);
        if constexpr (Kind == Specials::UnsignedZero) {
            v_if((at_top ^ 0x80000000u) == 0) { size = __builtin_nanf(""); }
            v_endif;
        } else {
            v_if(sfpi::nearby(bits_of(size) > greatest_bits)) { size = sfpi::setexp(size, 255); }
            v_endif;
        }
        return sfpi::copysgn(size, as_float(at_top));
    }

    // Of a number that the format holds.
    static sfpi_inline sfpi::vFloat encode(sfpi::vFloat x) {
        const sfpi::vFloat size = magnitude_of(x);
        sfpi::vUInt code = (word_of(sfpi::max(size, size * 0.5f + least_normal / 2)) - rebias) >> spare;
        v_if(sfpi::nearby(bits_of(size) >= infinity_bits)) {
            if constexpr (Kind == Specials::Ieee) code = (word_of(size) >> spare) & (sign - 1);
            else code = Greatest + 1;
        }
        v_endif;
        sfpi::vUInt signs = word_of(x) >> 31 << (Width - 1);
        if constexpr (Kind == Specials::UnsignedZero) {
            v_if(code == 0) { signs = 0; }
            v_endif;
        }
        return as_float(code | signs);
    }
};

template <>
struct Lanewise<PowerOfTwo> {
    static sfpi_inline sfpi::vFloat round(sfpi::vFloat x) {
        sfpi::vUInt code = (word_of(x) + 0x400000u) >> 23;
        v_if(sfpi::nearby(bits_of(x) < 0x600000)) { code = 0; }
        v_endif;
        v_if(bits_of(x) < 0 || bits_of(x) == 0 || sfpi::nearby(bits_of(x) >= infinity_bits)) { code = 255; }
        v_endif;
        return decode(code);
    }

    static sfpi_inline sfpi::vFloat decode(sfpi::vUInt code) {
        sfpi::vUInt bits = code << 24 >> 1;
        v_if(((code + 1u) & 254u) == 0) { bits = bits | 0x400000u; }
        v_endif;
        return as_float(bits);
    }

    static sfpi_inline sfpi::vFloat encode(sfpi::vFloat x) { return sfpi::as<sfpi::vFloat>(exponent_field(x)); }
};
#endif
