// Combines two DST tiles element by element. A maximum or minimum of floats skips the NaNs of the second.
#ifdef TRISC_MATH
template <Fold fold>
inline void combine_face(uint32_t a, uint32_t b, uint32_t out) {
    for (int32_t vector = 0; vector < face_vectors; ++vector) {
        const FoldVector<fold> first = sfpi::dst_reg[a * tile_vectors];
        FoldVector<fold> second = sfpi::dst_reg[b * tile_vectors];
        if constexpr (fold == Fold::Max || fold == Fold::Min) {
            v_if(sfpi::is_nan(second)) { second = first; }
            v_endif;
        }
        sfpi::dst_reg[out * tile_vectors] = combine<fold>(first, second);
        sfpi::dst_reg++;
    }
}
#endif
template <Fold fold>
inline void combine_tiles(uint32_t a, uint32_t b, uint32_t out) {
    MATH((_llk_math_eltwise_unary_sfpu_params_(combine_face<fold>, 0, VectorMode::RC, a, b, out)));
}
