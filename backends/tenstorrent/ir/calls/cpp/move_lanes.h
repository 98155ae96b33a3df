// Moves elements within a tile of a 32-bit DST, with every bit. A group of four rows is four vectors.
// Slots are given as the numbers of their first vectors.
#ifdef TRISC_MATH
constexpr uint32_t group_vector(uint32_t group, uint32_t part) {
    return group / 4 * 2 * face_vectors + group % 4 * 2 + part / 2 * face_vectors + part % 2;
}

// Vector `r` of the spare slot gets all of row `r`.
sfpi_inline void split_rows(uint32_t slot, uint32_t group, uint32_t spare) {
    const uint32_t from = slot + group_vector(group, 0), to = spare + 4 * group;
    sfpi::vUInt a = sfpi::dst_reg[from], b = sfpi::dst_reg[from + 1];
    sfpi::vUInt c = sfpi::dst_reg[from + face_vectors], d = sfpi::dst_reg[from + face_vectors + 1];
    sfpi::subvec_transp(a, b, c, d);
    sfpi::dst_reg[to] = a;
    sfpi::dst_reg[to + 1] = b;
    sfpi::dst_reg[to + 2] = c;
    sfpi::dst_reg[to + 3] = d;
}

// The groups from `first` to before `end` each get the four vectors.
template <uint32_t first, uint32_t end>
sfpi_inline void write_groups(uint32_t slot, sfpi::vUInt a, sfpi::vUInt b, sfpi::vUInt c, sfpi::vUInt d) {
#pragma GCC unroll 8
    for (uint32_t group = first; group < end; ++group) {
        sfpi::dst_reg[slot + group_vector(group, 0)] = a;
        sfpi::dst_reg[slot + group_vector(group, 1)] = b;
        sfpi::dst_reg[slot + group_vector(group, 2)] = c;
        sfpi::dst_reg[slot + group_vector(group, 3)] = d;
    }
}

template <uint32_t first, uint32_t end>
sfpi_inline void join_rows(uint32_t slot, uint32_t spare, uint32_t r0, uint32_t r1, uint32_t r2, uint32_t r3) {
    sfpi::vUInt a = sfpi::dst_reg[spare + r0 % 32], b = sfpi::dst_reg[spare + r1 % 32];
    sfpi::vUInt c = sfpi::dst_reg[spare + r2 % 32], d = sfpi::dst_reg[spare + r3 % 32];
    sfpi::subvec_transp(a, b, c, d);
    write_groups<first, end>(slot, a, b, c, d);
}

// Each element keeps its place in its vector.
template <uint32_t p0, uint32_t p1, uint32_t p2, uint32_t p3>
sfpi_inline void move_parts(uint32_t slot) {
    for_each_four_rows([=]() __attribute__((always_inline)) {
        const sfpi::vUInt a = sfpi::dst_reg[slot + group_vector(0, p0)], b = sfpi::dst_reg[slot + group_vector(0, p1)];
        const sfpi::vUInt c = sfpi::dst_reg[slot + group_vector(0, p2)], d = sfpi::dst_reg[slot + group_vector(0, p3)];
        write_groups<0, 1>(slot, a, b, c, d);
    });
}
#endif
template <typename Move, typename... Arguments>
inline void move_lanes(Arguments... arguments) {
    MATH((_llk_math_eltwise_unary_sfpu_params_(Move::run, 0, VectorMode::RC_custom, arguments...)));
}
