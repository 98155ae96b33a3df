// Packs the top 16 bits of each number as they are. TT-Metal's pack rounds, and loses NaN, -0 and subnormals.
#ifdef TRISC_PACK
// Read_int8 is the bit that makes the packer read DST raw.
template <bool is_raw>
inline void read_dst_raw() {
    constexpr uint32_t raw = PCK_DEST_RD_CTRL_Read_int8_MASK, wide = PCK_DEST_RD_CTRL_Read_32b_data_MASK;
    TTI_STALLWAIT(p_stall::STALL_CFG, p_stall::PACK);
    cfg_reg_rmw_tensix<PCK_DEST_RD_CTRL_Read_int8_ADDR32, 0, DST_ACCUM_MODE ? raw | wide : raw>(
        is_raw ? raw : DST_ACCUM_MODE ? wide : 0);
}

// Read 16 bits at a time, a 32-bit DST has eight rows of top halves, and then their eight rows of bottom halves.
template <uint32_t faces, uint32_t eighth = 0>
inline void pack_top_halves() {
#ifdef ARCH_BLACKHOLE
    constexpr bool is_last = eighth == 2 * faces - 1;
    TTI_SETADC(p_setadc::PAC, p_setadc::CH_0, p_setadc::SET_Y, 16 * eighth);
    TTI_PACR(0, 0, 0, ADDR_MOD_0, 0, 0, p_pacr::ALL_INTF_ACTIVE, 0, 0, 0, 0, 0);
    TTI_PACR(0, 0, 0, ADDR_MOD_1, 0, 0, p_pacr::ALL_INTF_ACTIVE, 0, 0, 0, 0, is_last);
#else
    // Each face has a packer of its own, which starts 16 rows after the one before.
    constexpr uint32_t face = eighth % faces, half = eighth / faces;
    TTI_SETADC(p_setadc::PAC, p_setadc::CH_0, p_setadc::SET_Y, 16 * (face + half));
    TTI_PACR(ADDR_MOD_1, 0, 1 << face, 0, 1, 0, half);
#endif
    if constexpr (eighth < 2 * faces - 1) pack_top_halves<faces, eighth + 1>();
}

template <bool is_placed, uint32_t faces = 4>
inline void pack_slots_raw(uint32_t dst, uint32_t cb, uint32_t tile, uint32_t count) {
    read_dst_raw<true>();
#ifndef ARCH_BLACKHOLE
    if constexpr (DST_ACCUM_MODE) TTI_SETADCXX(p_setadc::PAC, 8 * FACE_C_DIM - 1, 0);
#endif
#pragma GCC unroll 0
    for (uint32_t slot = dst; slot < dst + count; ++slot) {
        if constexpr (DST_ACCUM_MODE) {
            TT_SETADC(p_setadc::PAC, p_setadc::CH_0, p_setadc::SET_W, 2 * slot);
            program_packer_destination(get_output_tile_address<is_placed, PackMode::Default>(get_output_id(cb), tile));
            pack_top_halves<faces>();
        } else {
            llk_pack<false, is_placed>(slot, cb, tile);
        }
    }
#ifndef ARCH_BLACKHOLE
    if constexpr (DST_ACCUM_MODE) TTI_SETADCXX(p_setadc::PAC, FACE_R_DIM * FACE_C_DIM - 1, 0);
#endif
    read_dst_raw<false>();
}
#endif
inline void pack_tile_bits(uint32_t dst, uint32_t cb, uint32_t tile) { PACK((pack_slots_raw<true>(dst, cb, tile, 1))); }
inline void pack_block_bits(uint32_t dst, uint32_t cb, uint32_t count) { PACK((pack_slots_raw<false>(dst, cb, 0, count))); }
// Bytes that have been paired fill the top two faces.
inline void pack_tile_pairs(uint32_t dst, uint32_t cb, uint32_t tile) { PACK((pack_slots_raw<true, 2>(dst, cb, tile, 1))); }
inline void pack_block_pairs(uint32_t dst, uint32_t cb, uint32_t count) { PACK((pack_slots_raw<false, 2>(dst, cb, 0, count))); }
