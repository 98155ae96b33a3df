// Compares with a scalar. TT-Metal's calls tell -0 from 0, and go wrong for infinities and NaN.
// With the floats numbered in order, those that pass a test are a range of numbers, or all that lie outside one.
#ifdef TRISC_MATH
enum class Test { eq, ne, lt, le, gt, ge };

template <Test test>
inline void compare_face(uint32_t scalar) {
    constexpr uint32_t magnitude_bits = 0x7FFFFFFF, end_of_all = infinity_bits + 1, first_of_all = -end_of_all;
    const uint32_t magnitude = scalar & magnitude_bits, number = scalar >> 31 ? scalar ^ magnitude_bits : scalar;
    const uint32_t first_equal = magnitude == 0 ? -1 : number, first_above = magnitude == 0 ? 1 : number + 1;
    uint32_t first = test == Test::lt || test == Test::le ? first_of_all : test == Test::gt ? first_above : first_equal;
    const uint32_t end = test == Test::gt || test == Test::ge ? end_of_all : test == Test::lt ? first_equal : first_above;
    uint32_t count = magnitude >= end_of_all ? 0 : end - first;
    bool is_outside = test == Test::ne;
    if (count > magnitude_bits) first = end, count = -count, is_outside = true;  // so that a sign can tell

    const sfpi::vInt flip = int32_t(magnitude_bits), minus_first = int32_t(-first), last = int32_t(count - 1);
    const sfpi::vFloat within = is_outside ? 0.0f : 1.0f, without = is_outside ? 1.0f : 0.0f;
#pragma GCC unroll 8
    for (int32_t vector = 0; vector < face_vectors; ++vector) {
        sfpi::vInt place = bits_of(sfpi::dst_reg[vector]);
        sfpi::dst_reg[vector] = without;
        v_if(place < 0) { place ^= flip; }
        v_endif;
        place += minus_first;
        v_if(place >= 0 && sfpi::nearby(place <= last)) { sfpi::dst_reg[vector] = within; }
        v_endif;
    }
}
#endif
