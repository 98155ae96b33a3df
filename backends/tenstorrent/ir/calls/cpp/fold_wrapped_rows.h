// Gives every element of a DST tile the combination of its row, and of each row that is a multiple of `rows` away.
#ifdef TRISC_MATH
template <Fold fold, int32_t rows, bool skips_nan>
inline void fold_lines() {
    constexpr int32_t count = 4 * 32 / rows;  // of the vectors that hold four rows
    constexpr auto place = [](int32_t number) {
        const int32_t group = number / 4 * (rows / 4), part = number % 4;
        return group / 4 * 2 * face_vectors + group % 4 * 2 + part / 2 * face_vectors + part % 2;
    };
#pragma GCC unroll 0
    for (int32_t group = 0; group < rows / 4; ++group) {
        FoldVector<fold> total = sfpi::dst_reg[0];
        if constexpr (skips_nan) {
            v_if(holds_nan(total)) { total = fold == Fold::Max ? -__builtin_inff() : __builtin_inff(); }
            v_endif;
        }
#pragma GCC unroll 32
        for (int32_t number = 1; number < count; ++number) {
            FoldVector<fold> term = sfpi::dst_reg[place(number)];
            if constexpr (skips_nan) {
                v_if(holds_nan(term)) { term = total; }
                v_endif;
            }
            total = combine<fold>(total, term);
        }
        total = across_lanes<fold>(total);
#pragma GCC unroll 32
        for (int32_t number = 0; number < count; ++number) sfpi::dst_reg[place(number)] = total;
        sfpi::dst_reg += 2;
    }
}
#endif
template <Fold fold, int32_t rows, bool skips_nan>
inline void fold_wrapped_rows(uint32_t dst) {
    MATH((_llk_math_eltwise_unary_sfpu_params_(fold_lines<fold, rows, skips_nan>, dst, VectorMode::RC_custom)));
}
