// Brings a bfloat16 tile into DST with every bit. TT-Metal's calls add it to zero, or flush what has no exponent.
// These use the FPU's plain moves, as TT-Metal does for 16-bit integers.
template <BroadcastType spread, bool transposes = false>
inline void read_bits_init(uint32_t cb) {
    UNPACK((llk_unpack_A_init<spread, transposes>(transposes, transposes, cb)));
    MATH((_llk_math_eltwise_unary_datacopy_init_<unary_bcast_data_copy_type<spread>, false, spread>(
        4, to_underlying(DataFormat::UInt16))));
}

#ifdef TRISC_MATH
// A move writes all 32 bits of DST only if it takes its source for tf32.
template <bool is_on>
inline void move_as_tf32() {
    if constexpr (DST_ACCUM_MODE) {
#ifdef ARCH_BLACKHOLE
        TTI_SETC16(DISABLE_IMPLIED_SRCA_FMT_Base_ADDR32, is_on);
#endif
        constexpr uint32_t forced = ALU_FORMAT_SPEC_REG_SrcA_override_MASK;
        constexpr uint32_t tf32 = to_underlying(DataFormat::Tf32) << ALU_FORMAT_SPEC_REG_SrcA_val_SHAMT;
        cfg_reg_rmw_tensix<ALU_FORMAT_SPEC_REG_SrcA_val_ADDR32, 0, forced | ALU_FORMAT_SPEC_REG_SrcA_val_MASK>(
            is_on ? forced | tf32 : 0);
    }
}

template <BroadcastType spread>
inline void move_bits(uint32_t dst) {
    constexpr uint32_t format = to_underlying(DataFormat::UInt16);
    math::_configure_preserve_zero_flag_state_();
    move_as_tf32<true>();
    _llk_math_eltwise_unary_datacopy_<unary_bcast_data_copy_type<spread>, DST_SYNC_MODE, false, spread>(dst, format, format);
    move_as_tf32<false>();
}
#endif
template <BroadcastType spread>
inline void read_bits(uint32_t cb, uint32_t tile, uint32_t dst) {
    UNPACK((llk_unpack_A<spread>(cb, tile)));
    MATH((move_bits<spread>(dst)));
}
