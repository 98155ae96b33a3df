// Float formats narrower than float32, whose values a float holds.
enum class Specials {
    Ieee,          // the code after the greatest is an infinity, and the rest are NaN
    OnlyNan,       // the code after the greatest is NaN
    UnsignedZero,  // the code of -0 is NaN
};

// `Greatest` is the code of the greatest finite value.
template <uint32_t Width, uint32_t Mantissa, int32_t LeastExponent, uint32_t Greatest, Specials Kind>
struct SmallFloat {
    static constexpr uint32_t sign = 1u << (Width - 1), infinity = 0x7f800000, nan = 0x7fc00000, spare = 23 - Mantissa;
    static constexpr uint32_t least_field = LeastExponent + 127, rebias = (least_field - 1) << Mantissa;

    // Rounds to nearest even.
    static uint32_t encode(float x) {
        const uint32_t bits = __builtin_bit_cast(uint32_t, x), magnitude = bits & 0x7fffffff, field = magnitude >> 23;
        const bool is_normal = field >= least_field || least_field == 1;
        const uint32_t dropped = is_normal ? spare : spare + least_field - field;
        const uint32_t digits = is_normal ? magnitude - (rebias << spare) : (magnitude & 0x7fffff) | 0x800000;
        uint32_t code = dropped > 24 ? 0 : (digits + (1u << (dropped - 1)) - 1 + (digits >> dropped & 1)) >> dropped;
        if (code > Greatest) code = Greatest + 1;
        if (Kind == Specials::Ieee && magnitude > infinity) code |= 1u << (Mantissa - 1);
        return bits >> 31 && (code != 0 || Kind != Specials::UnsignedZero) ? code | sign : code;
    }

    static float decode(uint32_t bits) {
        const uint32_t code = bits & (sign - 1);
        uint32_t magnitude = (code + rebias) << spare;
        if (code > Greatest || (Kind == Specials::UnsignedZero && code == 0 && bits & sign)) {
            magnitude = Kind == Specials::Ieee && code == Greatest + 1 ? infinity : nan;
        } else if (code >> Mantissa == 0 && least_field > 1) {
            uint32_t field = least_field, digits = code;
            for (; digits != 0 && digits >> Mantissa == 0; digits <<= 1) --field;
            magnitude = code == 0 ? 0 : (field << 23) + (digits << spare & 0x7fffff);
        }
        return __builtin_bit_cast(float, bits & sign ? magnitude | 0x80000000 : magnitude);
    }

    static float round(float x) { return decode(encode(x)); }
};

// Eight bits of exponent and nothing else. Ties round up, and what is not positive is NaN.
struct PowerOfTwo {
    static uint32_t encode(float x) {
        const uint32_t bits = __builtin_bit_cast(uint32_t, x);
        return bits == 0 || bits >= 0x7f800000 ? 255 : bits < 0x600000 ? 0 : (bits + 0x400000) >> 23;
    }
    static float decode(uint32_t bits) {
        const uint32_t code = bits & 255;
        return __builtin_bit_cast(float, code == 255 ? 0x7fc00000u : code == 0 ? 0x400000u : code << 23);
    }
    static float round(float x) { return decode(encode(x)); }
};

// As a float, with the last bit set where that is inexact, so that a second rounding is the right one.
inline float round_to_odd(double wide) {
    const float nearest = static_cast<float>(wide);
    const uint32_t overshoots = __builtin_fabs(nearest) > __builtin_fabs(wide);
    return __builtin_bit_cast(float, (__builtin_bit_cast(uint32_t, nearest) - overshoots) | (nearest != wide));
}
