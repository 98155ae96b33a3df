// How a reduction or a scan combines two vectors, at DST's full precision.
enum class Fold { Sum, Max, Min, IntSum, IntMax, IntMin, UintMax, UintMin, And, Or, Xor };
#ifdef TRISC_MATH
template <Fold fold>
using FoldVector = std::conditional_t<fold <= Fold::Min, sfpi::vFloat, sfpi::vUInt>;

// The SFPU orders by sign and magnitude. This turns an integer to that order, and back again.
// Unsigned integers come out in the reverse of it.
template <bool is_signed>
sfpi_inline sfpi::vUInt in_float_order(sfpi::vUInt bits) {
    sfpi::vUInt signs = sfpi::as<sfpi::vUInt>(sfpi::vInt(0) - sfpi::as<sfpi::vInt>(bits >> 31));
    if constexpr (!is_signed) signs = ~signs;
    return bits ^ (signs >> 1);
}

template <Fold fold>
sfpi_inline FoldVector<fold> combine(FoldVector<fold> a, FoldVector<fold> b) {
    if constexpr (fold == Fold::Sum || fold == Fold::IntSum) return a + b;
    else if constexpr (fold == Fold::Max) return sfpi::max(a, b);
    else if constexpr (fold == Fold::Min) return sfpi::min(a, b);
    else if constexpr (fold == Fold::And) return a & b;
    else if constexpr (fold == Fold::Or) return a | b;
    else if constexpr (fold == Fold::Xor) return a ^ b;
    else {
        constexpr bool is_signed = fold == Fold::IntMax || fold == Fold::IntMin;
        constexpr Fold on_floats = fold == Fold::IntMax || fold == Fold::UintMin ? Fold::Max : Fold::Min;
        const sfpi::vFloat chosen = combine<on_floats>(
            sfpi::as<sfpi::vFloat>(in_float_order<is_signed>(a)), sfpi::as<sfpi::vFloat>(in_float_order<is_signed>(b)));
        return in_float_order<is_signed>(sfpi::as<sfpi::vUInt>(chosen));
    }
}

// Moves each of a row's eight lanes `distance` places to the right, round the end.
template <typename Vector>
sfpi_inline Vector rotated(Vector vector, int32_t distance) {
#pragma GCC unroll 7
    for (int32_t step = 0; step < distance; ++step) vector = sfpi::subvec_shflror1(vector);
    return vector;
}

// Every lane of a row gets the combination of its eight.
template <Fold fold>
sfpi_inline FoldVector<fold> across_lanes(FoldVector<fold> vector) {
#pragma GCC unroll 3
    for (int32_t distance = 4; distance > 0; distance /= 2) vector = combine<fold>(vector, rotated(vector, distance));
    return vector;
}

// Calls `step` for each four rows of a tile. They are vectors 0 and 1, and those a face further on.
template <typename Step>
sfpi_inline void for_each_four_rows(Step step) {
#pragma GCC unroll 0
    for (int32_t half = 0; half < 2; ++half) {
#pragma GCC unroll 0
        for (int32_t rows = 0; rows < 4; ++rows) {
            step();
            sfpi::dst_reg += 2;
        }
#pragma GCC unroll 4
        for (int32_t vector = 0; vector < face_vectors; vector += 2) sfpi::dst_reg += 2;
    }
}
#endif
