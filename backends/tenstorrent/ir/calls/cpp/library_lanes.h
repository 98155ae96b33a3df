// These mend TT-Metal's routines for one vector. Each needs the init of the call that it comes from.
#ifdef TRISC_MATH
template <auto lane>
sfpi_inline sfpi::vFloat keeping_nan(Slot x) {
    const sfpi::vFloat y = lane(x);
    return with_nans_of(x, y);
}

template <auto lane>
sfpi_inline sfpi::vFloat without_sign(sfpi::vFloat x) { return magnitude_of(lane(x)); }

template <auto lane>
sfpi_inline sfpi::vFloat on_flushed(sfpi::vFloat x) { return lane(flushed(x)); }

// For a function of a ratio that takes the greater one's reciprocal, which may be subnormal. The products flush too.
template <auto lane>
sfpi_inline sfpi::vFloat on_scaled(sfpi::vFloat a, sfpi::vFloat b) {
    sfpi::vFloat scale = 0.25f;
    v_if(sfpi::nearby(exponent_field(a) < 253) && sfpi::nearby(exponent_field(b) < 253)) { scale = 1.0f; }
    v_endif;
    return lane(sfpi::copysgn(a * scale, a), sfpi::copysgn(b * scale, b));
}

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
