// Gives every element of a DST tile the combination of its row up to it, or with `reverse` from it on.
#ifdef TRISC_MATH
// Combines `vector` with the lane of `earlier` that the scan passed `distance` lanes before, if there is one.
template <Fold fold, bool reverse>
sfpi_inline FoldVector<fold> with_earlier(FoldVector<fold> vector, FoldVector<fold> earlier, int32_t distance) {
    const FoldVector<fold> combined = combine<fold>(rotated(earlier, reverse ? 8 - distance : distance), vector);
    const sfpi::vInt column = sfpi::vInt(sfpi::vConstTileId) & 15;
    if constexpr (reverse) {
        v_if(column < 16 - 2 * distance) { vector = combined; }
        v_endif;
    } else {
        v_if(column >= 2 * distance) { vector = combined; }
        v_endif;
    }
    return vector;
}

// Scans four rows of one face, whose lanes each hold a pair of columns.
template <Fold fold, bool reverse, int32_t face>
sfpi_inline void scan_face() {
    constexpr int32_t first = face * face_vectors + reverse, second = face * face_vectors + !reverse;
    FoldVector<fold> pairs = combine<fold>(sfpi::dst_reg[first], sfpi::dst_reg[second]);
#pragma GCC unroll 3
    for (int32_t distance = 1; distance < 8; distance *= 2) pairs = with_earlier<fold, reverse>(pairs, pairs, distance);
    sfpi::dst_reg[second] = pairs;
    sfpi::dst_reg[first] = with_earlier<fold, reverse>(sfpi::dst_reg[first], pairs, 1);
}

template <Fold fold, bool reverse>
inline void scan_rows() {
    for_each_four_rows([]() __attribute__((always_inline)) {
        constexpr int32_t early = reverse * face_vectors, late = !reverse * face_vectors;
        scan_face<fold, reverse, !reverse>();
        const FoldVector<fold> total = across_lanes<fold>(combine<fold>(sfpi::dst_reg[early], sfpi::dst_reg[early + 1]));
        sfpi::dst_reg[late] = combine<fold>(total, sfpi::dst_reg[late]);
        sfpi::dst_reg[late + 1] = combine<fold>(total, sfpi::dst_reg[late + 1]);
        scan_face<fold, reverse, reverse>();
    });
}
#endif
template <Fold fold, bool reverse>
inline void scan_rows_tile(uint32_t dst) {
    MATH((_llk_math_eltwise_unary_sfpu_params_(scan_rows<fold, reverse>, dst, VectorMode::RC_custom)));
}
