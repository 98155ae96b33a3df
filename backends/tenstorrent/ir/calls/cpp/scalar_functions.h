// The language's functions for float and double, by series. The C library's tables do not fit a core's 4 KiB of data.
namespace series {

template <typename T> constexpr bool is_single = sizeof(T) == 4;
template <typename T> constexpr T infinity = __builtin_inf();
template <typename T> constexpr T not_a_number = __builtin_nan("");
template <typename T> constexpr T pi = 3.141592653589793;
template <typename T> constexpr T ln2 = 0.6931471805599453;
template <typename T> constexpr int32_t mantissa = is_single<T> ? 23 : 52;
template <typename T> constexpr int32_t bias = is_single<T> ? 127 : 1023;
template <typename T> using Bits = std::conditional_t<is_single<T>, uint32_t, uint64_t>;

template <typename T> T abs(T x) { return __builtin_bit_cast(T, __builtin_bit_cast(Bits<T>, x) << 1 >> 1); }
template <typename T> T copysign(T x, T sign) { return __builtin_signbit(sign) ? -abs(x) : abs(x); }
template <typename T> bool isnan(T x) { return x != x; }
template <typename T> T trunc(T x) {
    return abs(x) < T(Bits<T>(1) << mantissa<T>) ? copysign(T(Bits<T>(abs(x))), x) : x;
}
template <typename T> T floor(T x) { return trunc(x) > x ? trunc(x) - 1 : trunc(x); }
template <typename T> T ceil(T x) { return -floor(-x); }
template <typename T> T round_away(T x) { return trunc(x) + copysign(T(abs(x - trunc(x)) >= T(0.5)), x); }
template <typename T> T nearbyint(T x) { return abs(x - trunc(x)) == T(0.5) ? 2 * round_away(x / 2) : round_away(x); }

// x times 2 to the n, in two steps so that n may lie beyond the normal range.
template <typename T> T scaled(T x, int32_t n) {
    const auto power = [](int32_t k) { return __builtin_bit_cast(T, Bits<T>(k + bias<T>) << mantissa<T>); };
    return x * power(n / 2) * power(n - n / 2);
}
template <typename T> int32_t exponent_of(T x) {
    const int32_t field = __builtin_bit_cast(Bits<T>, abs(x)) >> mantissa<T>;
    return field == 0 && x != 0 ? exponent_of(scaled(x, 64)) - 64 : field - bias<T>;
}

template <typename T> T fmod(T a, T b) {
    if (!(abs(a) < infinity<T> && abs(b) > 0)) return not_a_number<T>;
    T rest = abs(a);
    while (rest >= abs(b)) {
        const T part = scaled(scaled(abs(b), -exponent_of(b)), exponent_of(rest));
        rest -= part > rest ? part / 2 : part;
    }
    return copysign(rest, a);
}

template <typename T> T sqrt(T x) {
    if (!(x > 0 && x < infinity<T>)) return x < 0 ? not_a_number<T> : x;
    const int32_t half = exponent_of(x) >> 1;
    const T m = scaled(x, -2 * half);
    T root = (m + 2) * T(0.34375);
    for (int32_t n = is_single<T> ? 3 : 5; n > 0; --n) root += (m / root - root) / 2;
    return scaled(root, half);
}
template <typename T> T rsqrt(T x) { return 1 / sqrt(x); }
template <typename T> T hypot(T a, T b) {
    if (abs(a) == infinity<T> || abs(b) == infinity<T>) return infinity<T>;
    const T longer = abs(a) < abs(b) ? abs(b) : abs(a), ratio = (abs(a) < abs(b) ? a : b) / longer;
    return longer == 0 ? abs(b) : longer * sqrt(1 + ratio * ratio);
}

// For x up to about 0.35.
template <typename T> T expm1(T x) {
    T sum = 0;
    for (int32_t k = is_single<T> ? 7 : 14; k > 0; --k) sum = (1 + sum) * x / T(k);
    return sum;
}
template <typename T> T exp2(T x) {
    if (!(abs(x) < T(2 * bias<T> - 4))) return x < 0 ? 0 : x * infinity<T>;
    const T whole = round_away(x);
    return scaled(1 + expm1((x - whole) * ln2<T>), int32_t(whole));
}
template <typename T> T exp(T x) {
    if (!(abs(x) < T(bias<T>))) return x < 0 ? 0 : x * infinity<T>;
    const T whole = round_away(x / ln2<T>), rest = x - whole * T(0.693145751953125) - whole * T(1.4286068203094173e-6);
    return scaled(1 + expm1(rest), int32_t(whole));
}
template <typename T> T sigmoid(T x) { return 1 / (1 + exp(-x)); }
template <typename T> T cosh(T x) { return exp(x / 2) / 2 * exp(x / 2) + exp(-x / 2) / 2 * exp(-x / 2); }
template <typename T> T tanh(T x) {
    const T less = abs(x) < T(0.17) ? expm1(-2 * abs(x)) : exp(-2 * abs(x)) - 1;
    return copysign(less / (less + 2), x);
}
template <typename T> T sinh(T x) { return tanh(x) * cosh(x); }

// x + x * square / 3 + x * square * square / 5 and so on, for a square of up to about 0.04.
template <typename T> T odd_terms(T x, T square) {
    T sum = 0;
    for (int32_t k = is_single<T> ? 9 : 23; k > 0; k -= 2) sum = sum * square + 1 / T(k);
    return x * sum;
}
template <typename T> T log2(T x) {
    if (!(x > 0 && x < infinity<T>)) return x == 0 ? -infinity<T> : x < 0 ? not_a_number<T> : x;
    int32_t whole = exponent_of(x);
    whole += scaled(x, -whole) > T(1.4142);
    const T m = scaled(x, -whole), z = (m - 1) / (m + 1);
    return T(whole) + 2 * odd_terms(z, z * z) / ln2<T>;
}
template <typename T> T log(T x) { return log2(x) * ln2<T>; }
template <typename T> T log10(T x) { return log2(x) * T(0.3010299956639812); }
template <typename T> T log1p(T x) { return 1 + x == 1 || x == infinity<T> ? x : log(1 + x) * (x / (1 + x - 1)); }
template <typename T> T atanh(T x) { return copysign(log1p(2 * abs(x) / (1 - abs(x))) / 2, x); }
template <typename T> T acosh(T x) {
    return x > T(1e9) ? log(x) + ln2<T> : x < 1 ? not_a_number<T> : log1p(x - 1 + sqrt((x - 1) * (x + 1)));
}
template <typename T> T asinh(T x) {
    return copysign(abs(x) > T(1e9) ? acosh(abs(x)) : log1p(abs(x) + x * x / (1 + sqrt(1 + x * x))), x);
}
template <typename T> T pow(T x, T y) {
    if (y == 0 || x == 1 || (x == -1 && abs(y) == infinity<T>)) return 1;
    if (x < 0 && x > -infinity<T> && trunc(y) != y) return not_a_number<T>;
    const T size = T(exp2(double(y) * log2(double(abs(x)))));
    return abs(y) < infinity<T> && abs(fmod(y, T(2))) == 1 ? copysign(size, x) : size;
}
template <typename T> T exp10(T x) { return pow(T(10), x); }

template <typename T> T atan(T x) {
    if (abs(x) > 1) return copysign(pi<T> / 2, x) - atan(1 / x);
    for (int32_t n = 0; n < 2; ++n) x /= 1 + sqrt(1 + x * x);
    return 4 * odd_terms(x, -x * x);
}
template <typename T> T atan2(T y, T x) {
    if (x != x || y != y) return not_a_number<T>;
    const T angle = y == 0 ? 0 : abs(x) == abs(y) ? pi<T> / 4 : atan(abs(y / x));
    return copysign(__builtin_signbit(x) ? pi<T> - angle : angle, y);
}
template <typename T> T asin(T x) { return atan2(x, sqrt((1 - x) * (1 + x))); }
template <typename T> T acos(T x) { return atan2(sqrt((1 - x) * (1 + x)), x); }

constexpr uint32_t two_over_pi[] = {
    0xA2F9836E, 0x4E441529, 0xFC2757D1, 0xF534DDC0, 0xDB629599, 0x3C439041, 0xFE5163AB, 0xDEBBC561, 0xB7246E3A,
    0x424DD2E0, 0x06492EEA, 0x09D1921C, 0xFE1DEB1C, 0xB129A73E, 0xE88235F5, 0x2EBB4484, 0xE99C7026, 0xB45F7E41,
    0x3991D639, 0x835339F4, 0x9C845F8B, 0xBDF9283B, 0x1FF897FF, 0xDE05980F, 0xEF2F118B, 0x5A0A6D1F, 0x6D367ECF,
    0x27CB09B7, 0x4F463F66, 0x9E5FEA2D, 0x7527BAC7, 0xEBE5F17B, 0x3D0739F7, 0x8A5292EA, 0x6BFB5FB1, 0x1F8D5D08,
    0x56033046,
};
// What is left of an angle of 1/2 or more beside its nearest count of quarter turns, which is added to `quarters`.
// Only 192 bits of 2/pi matter, as those before them add whole turns (Payne and Hanek, 1983).
__attribute__((noinline)) inline double beside_quarters(double angle, int32_t& quarters) {
    const uint64_t bits = __builtin_bit_cast(uint64_t, angle);
    const uint32_t low = bits, high = (bits >> 32 & 0xFFFFF) | 0x100000;
    const auto word = [](int32_t n) { return n < 0 ? 0 : two_over_pi[n]; };
    uint32_t product[6];
    uint64_t carry = 0;
    for (int32_t n = 5, place = int32_t(bits >> 52) - 1077 + 160; n >= 0; --n, place -= 32) {
        const uint64_t digit = uint32_t((uint64_t(word(place >> 5)) << 32 | word((place >> 5) + 1)) >> (32 - (place & 31)));
        const uint64_t sum = digit * low + uint32_t(carry);
        product[n] = sum;
        carry = (carry >> 32) + (sum >> 32) + digit * high;
    }
    const uint32_t sign = product[0] >> 29 & 1 ? ~0u : 0;
    quarters += (product[0] >> 30) - sign;
    double rest = 0;
    for (int32_t n = 4; n >= 0; --n) rest = rest * 0x1p-32 + ((product[n] ^ sign) & (n == 0 ? 0x3FFFFFFF : ~0u));
    return rest * (sign ? -0x1p-31 * pi<double> : 0x1p-31 * pi<double>);
}
// The sine of |x| plus some quarter turns.
template <typename T> T turned_sine(T x, int32_t quarters) {
    if (!(abs(x) < infinity<T>)) return not_a_number<T>;
    const T rest = abs(x) < T(0.75) ? abs(x) : T(beside_quarters(abs(x), quarters));
    T sum = 1;
    for (int32_t k = (is_single<T> ? 9 : 19) - (quarters & 1); k > 1; k -= 2) {
        sum = 1 - sum * rest * rest / T(k * (k - 1));
    }
    return (quarters & 1 ? sum : sum * rest) * (quarters & 2 ? -1 : 1);
}
template <typename T> T sin(T x) { return __builtin_signbit(x) ? -turned_sine(x, 0) : turned_sine(x, 0); }
template <typename T> T cos(T x) { return turned_sine(x, 1); }
template <typename T> T tan(T x) { return sin(x) / cos(x); }

template <typename T> T erf(T x) {
    if (!(abs(x) < (is_single<T> ? 4 : 6))) return x != x ? x : copysign(T(1), x);
    if (abs(x) > 1) {
        // Laplace's continued fraction for what is short of 1.
        T below = abs(x);
        for (int32_t k = is_single<T> ? 40 : 200; k > 0; --k) below = abs(x) + T(k) / 2 / below;
        return copysign(1 - exp(-x * x) * T(0.5641895835477563) / below, x);
    }
    T sum = 0, term = x;
    for (int32_t k = 3; sum + term != sum; k += 2) sum += term, term *= 2 * x * x / T(k);
    return sum * exp(-x * x) * T(1.1283791670955126);
}

}  // namespace series
