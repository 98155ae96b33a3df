// These mend TT-Metal's routines for one vector. Each needs the init of the call that it comes from.
#ifdef TRISC_MATH
template <auto lane>
sfpi_inline sfpi::vFloat keeping_nan(Slot x) {
    const sfpi::vFloat y = lane(x);
    return with_nans_of(x, y);
}

template <auto lane>
sfpi_inline sfpi::vFloat on_flushed(sfpi::vFloat x) { return lane(flushed(x)); }
template <auto lane>
sfpi_inline sfpi::vFloat on_both_flushed(sfpi::vFloat a, sfpi::vFloat b) { return lane(flushed(a), flushed(b)); }

// `step` works on one vector of DST in place, and moves on to the next. The lanes with NaN keep it.
template <auto step>
inline void face_but_for_nan() {
#pragma GCC unroll 0
    for (int32_t vector = 0; vector < face_vectors; ++vector) {
        v_if(!holds_nan(sfpi::dst_reg[0])) { step(); }
        v_endif;
    }
}
#endif
