// The language's arithmetic, where C++ leaves it undefined or defines it otherwise.
template <typename T>
inline T shift_left(T a, T count) {
    return std::make_unsigned_t<T>(count) < 8 * sizeof(T) ? T(std::make_unsigned_t<T>(a) << count) : T(0);
}

template <typename T>
inline T shift_right(T a, T count) {
    if (std::make_unsigned_t<T>(count) < 8 * sizeof(T)) return a >> count;
    return std::is_signed_v<T> ? T(a >> (8 * sizeof(T) - 1)) : T(0);
}

// These two skip NaN.
template <typename T>
inline T greater_of(T a, T b) { return a > b || b != b ? a : b; }
template <typename T>
inline T lesser_of(T a, T b) { return a < b || b != b ? a : b; }

// Toward zero, saturating, and 0 for NaN.
template <typename Int, typename Float>
inline Int to_integer(Float x) {
    constexpr Int lowest = std::is_signed_v<Int> ? Int(1) << (8 * sizeof(Int) - 1) : 0, highest = ~lowest;
    return x >= Float(highest) ? highest : x > Float(lowest) ? Int(x) : x != x ? 0 : lowest;
}
