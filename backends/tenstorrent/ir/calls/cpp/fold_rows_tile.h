// Gives every element of a DST tile the combination of its row.
#ifdef TRISC_MATH
template <Fold fold>
inline void fold_rows() {
    for_each_four_rows([]() __attribute__((always_inline)) {
        FoldVector<fold> total = combine<fold>(sfpi::dst_reg[0], sfpi::dst_reg[1]);
        total = combine<fold>(total, sfpi::dst_reg[face_vectors]);
        total = across_lanes<fold>(combine<fold>(total, sfpi::dst_reg[face_vectors + 1]));
        sfpi::dst_reg[0] = total;
        sfpi::dst_reg[1] = total;
        sfpi::dst_reg[face_vectors] = total;
        sfpi::dst_reg[face_vectors + 1] = total;
    });
}
#endif
template <Fold fold>
inline void fold_rows_tile(uint32_t dst) {
    MATH((_llk_math_eltwise_unary_sfpu_params_(fold_rows<fold>, dst, VectorMode::RC_custom)));
}
