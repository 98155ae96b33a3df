// Moves elements within a tile of a 32-bit DST, with every bit. A group of four rows is four vectors.
// Slots are given as the numbers of their first vectors.
#ifdef TRISC_MATH
constexpr uint32_t group_vector(uint32_t group, uint32_t part) {
    return group / 4 * 2 * face_vectors + group % 4 * 2 + part / 2 * face_vectors + part % 2;
}

// These name the SFPU's first four registers themselves: its compiler fails on so many addresses that it must work out.
constexpr uint32_t raw_bits = to_underlying(InstrModLoadStore::INT32);

sfpi_inline void load_vectors(uint32_t slot, uint32_t a, uint32_t b, uint32_t c, uint32_t d) {
    TT_SFPLOAD(0, raw_bits, sfpi::SFPLOAD_ADDR_MODE_NOINC, 2 * (slot + a));
    TT_SFPLOAD(1, raw_bits, sfpi::SFPLOAD_ADDR_MODE_NOINC, 2 * (slot + b));
    TT_SFPLOAD(2, raw_bits, sfpi::SFPLOAD_ADDR_MODE_NOINC, 2 * (slot + c));
    TT_SFPLOAD(3, raw_bits, sfpi::SFPLOAD_ADDR_MODE_NOINC, 2 * (slot + d));
}

sfpi_inline void store_vectors(uint32_t slot, uint32_t a, uint32_t b, uint32_t c, uint32_t d) {
    TT_SFPSTORE(0, raw_bits, sfpi::SFPLOAD_ADDR_MODE_NOINC, 2 * (slot + a));
    TT_SFPSTORE(1, raw_bits, sfpi::SFPLOAD_ADDR_MODE_NOINC, 2 * (slot + b));
    TT_SFPSTORE(2, raw_bits, sfpi::SFPLOAD_ADDR_MODE_NOINC, 2 * (slot + c));
    TT_SFPSTORE(3, raw_bits, sfpi::SFPLOAD_ADDR_MODE_NOINC, 2 * (slot + d));
}

sfpi_inline void store_group(uint32_t slot, uint32_t group) {
    store_vectors(slot + group_vector(group, 0), 0, 1, face_vectors, face_vectors + 1);
}

// Vector `r` of the spare slot gets all of row `r`.
sfpi_inline void split_rows(uint32_t slot, uint32_t group, uint32_t spare) {
    load_vectors(slot + group_vector(group, 0), 0, 1, face_vectors, face_vectors + 1);
    TTI_SFPTRANSP(0, 0, 0, 0);
    store_vectors(spare + 4 * group, 0, 1, 2, 3);
}

// The groups from `first` to before `end` each get these four rows.
template <uint32_t first, uint32_t end>
sfpi_inline void join_rows(uint32_t slot, uint32_t spare, uint32_t r0, uint32_t r1, uint32_t r2, uint32_t r3) {
    load_vectors(spare, r0 % 32, r1 % 32, r2 % 32, r3 % 32);
    TTI_SFPTRANSP(0, 0, 0, 0);
#pragma GCC unroll 8
    for (uint32_t group = first; group < end; ++group) store_group(slot, group);
}

// Each element keeps its place in its vector.
template <uint32_t p0, uint32_t p1, uint32_t p2, uint32_t p3>
sfpi_inline void move_parts(uint32_t slot) {
#pragma GCC unroll 8
    for (uint32_t group = 0; group < 8; ++group) {
        load_vectors(slot, group_vector(group, p0), group_vector(group, p1), group_vector(group, p2), group_vector(group, p3));
        store_group(slot, group);
    }
}
#endif
template <typename Move, typename... Arguments>
inline void move_lanes(Arguments... arguments) {
    MATH((_llk_math_eltwise_unary_sfpu_params_(Move::run, 0, VectorMode::RC_custom, arguments...)));
}
