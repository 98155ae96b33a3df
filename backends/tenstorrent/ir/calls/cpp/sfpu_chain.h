// Runs a chain's steps on each vector of a tile that holds one of the wanted lanes, `width` at a time.
enum class Lanes { All, Rolled, FirstColumn, FirstRow };
#ifdef TRISC_MATH
template <Lanes lanes, int32_t width, typename Steps>
sfpi_inline void for_each_vector(Steps steps) {
    if constexpr (lanes == Lanes::All) {
#pragma GCC unroll 4
        for (int32_t vector = 0; vector < tile_vectors; vector += width) {
            steps();
            sfpi::dst_reg += width;
        }
    } else if constexpr (lanes == Lanes::Rolled) {
#pragma GCC unroll 0
        for (int32_t vector = 0; vector < tile_vectors; ++vector) {
            steps();
            sfpi::dst_reg += 1;
        }
    } else {
        constexpr bool is_column = lanes == Lanes::FirstColumn;
#pragma GCC unroll 0
        for (int32_t face = 0; face < 2; ++face) {
#pragma GCC unroll 0
            for (int32_t vector = 0; vector < (is_column ? 4 : 2); vector += width) {
                steps();
                sfpi::dst_reg += is_column ? 2 : width;
                if constexpr (is_column && width == 2) sfpi::dst_reg += 2;
            }
#pragma GCC unroll 4
            for (int32_t skipped = 0; skipped < (is_column ? 4 : 3); ++skipped) sfpi::dst_reg += 2;
        }
    }
}
#endif
template <typename Chain, typename... Arguments>
inline void sfpu_chain(Arguments... arguments) {
    MATH((_llk_math_eltwise_unary_sfpu_params_(Chain::run, 0, VectorMode::RC_custom, arguments...)));
}
