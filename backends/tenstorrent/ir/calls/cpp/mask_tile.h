// Sets the elements of a DST tile that lie beyond any of the edges to a value, or adds the value to them.
template <int32_t row_step, int32_t column_step>
struct Edge {
    static constexpr int32_t row = row_step, column = column_step;
    int32_t limit;
    Edge(int32_t given) : limit(given) {}
};
#ifdef TRISC_MATH
// How far within an edge each lane of a face's first vector is. A lane's number is its row times 16 plus its column.
template <typename E>
sfpi_inline sfpi::vInt slack_of(E edge, int32_t face) {
    const sfpi::vUInt lane = sfpi::as<sfpi::vUInt>(sfpi::vInt(sfpi::vConstTileId));
    sfpi::vInt slack = edge.limit - 16 * ((face >> 1) * E::row + (face & 1) * E::column);
    if constexpr (E::row > 0) slack -= sfpi::as<sfpi::vInt>(lane >> 4);
    if constexpr (E::row < 0) slack += sfpi::as<sfpi::vInt>(lane >> 4);
    if constexpr (E::column > 0) slack -= sfpi::as<sfpi::vInt>(lane & 15);
    if constexpr (E::column < 0) slack += sfpi::as<sfpi::vInt>(lane & 15);
    return slack;
}

template <bool adds>
sfpi_inline void hide_vector(sfpi::vFloat value) {
    if constexpr (!adds) sfpi::dst_reg[0] = value;
    else sfpi::dst_reg[0] = sfpi::vFloat(sfpi::dst_reg[0]) + value;
}

template <bool adds, typename... E, typename... Slacks>
sfpi_inline void mask_face(sfpi::vFloat value, Slacks... slacks) {
#pragma GCC unroll 8
    for (int32_t vector = 0; vector < face_vectors; ++vector) {
        if constexpr (sizeof...(E) == 0) {
            hide_vector<adds>(value);
        } else {
            v_if((slacks | ...) < 0) { hide_vector<adds>(value); }
            v_endif;
        }
        sfpi::dst_reg++;
        ((slacks += vector % 2 ? E::column - 4 * E::row : -E::column), ...);
    }
}

template <bool adds, typename... E>
inline void mask_slot(uint32_t dst, float value, E... edges) {
    int32_t face = 0;
    _llk_math_eltwise_unary_sfpu_params_([&] { mask_face<adds, E...>(value, slack_of(edges, face)...), ++face; }, dst);
}
#endif
template <bool adds, typename... E>
inline void mask_tile(uint32_t dst, float value, E... edges) {
    MATH((mask_slot<adds>(dst, value, edges...)));
}
