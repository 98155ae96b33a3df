// mul_tiles at LoFi, whatever the kernel's fidelity.
inline void multiply_in_one_pass_init(uint32_t cb_a, uint32_t cb_b) {
    MATH((llk_math_eltwise_binary_init<EltwiseBinaryType::ELWMUL, BroadcastType::NONE, MathFidelity::LoFi>(cb_a, cb_b, true)));
    UNPACK((llk_unpack_AB_init<BroadcastType::NONE>(cb_a, cb_b, Transpose::None)));
}
inline void multiply_in_one_pass(uint32_t cb_a, uint32_t cb_b, uint32_t tile_a, uint32_t tile_b, uint32_t dst) {
    UNPACK((llk_unpack_AB(cb_a, cb_b, tile_a, tile_b)));
    MATH((llk_math_eltwise_binary<
          EltwiseBinaryType::ELWMUL, BroadcastType::NONE, DST_ACCUM_MODE, MathFidelity::LoFi, EltwiseBinaryReuseDestType::NONE>(
        cb_a, cb_b, dst, true)));
}
