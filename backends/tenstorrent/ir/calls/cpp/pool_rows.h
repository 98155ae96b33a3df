// The first half of a row maximum. The FPU gathers a tile's maxima in the first rows of two faces of the slot, and
// reduce_tile then turns those into a column. That takes most of its time, and only the last tile of a row needs it.
#ifdef TRISC_MATH
inline void pool_faces(uint32_t dst) {
    constexpr uint32_t lower_half = 2 * FACE_R_DIM;
    math::set_dst_write_addr<DstTileShape::Tile32x32, UnpackDestination::SrcRegs>(dst);
    TTI_GMPOOL(p_setrwc::CLR_AB, p_gpool::DIM_16X16, ADDR_MOD_0, p_gpool::INDEX_DIS, 0);
    TTI_GMPOOL(p_setrwc::CLR_AB, p_gpool::DIM_16X16, ADDR_MOD_0, p_gpool::INDEX_DIS, 0);
    TTI_GMPOOL(p_setrwc::CLR_AB, p_gpool::DIM_16X16, ADDR_MOD_0, p_gpool::INDEX_DIS, lower_half);
    TTI_GMPOOL(p_setrwc::CLR_AB, p_gpool::DIM_16X16, ADDR_MOD_0, p_gpool::INDEX_DIS, lower_half);
}
#endif
inline void pool_rows(uint32_t cb, uint32_t cb_scaler, uint32_t tile, uint32_t dst) {
    MATH((pool_faces(dst)));
    UNPACK((llk_unpack_AB_reduce<PoolType::MAX, ReduceDim::REDUCE_ROW>(cb, cb_scaler, tile, 0)));
}
