// Runs a chain from the pack thread, on the half of DST that it holds, as TTNN's matmul runs its activation.
#ifdef TRISC_PACK
// The math thread uses the SFPU's registers between two of these calls, so none may be kept from one to the next.
template <typename Chain, typename... Arguments>
__attribute__((noipa)) void run_chain_from_pack(Arguments... arguments) {
    // tile_regs_wait holds back only the packer and such a stall as this, which then holds back the rest.
    TTI_STALLWAIT(p_stall::STALL_SFPU, p_stall::MATH);
    SFPU_UNARY_INIT(unused);
    _llk_math_eltwise_unary_sfpu_params_(Chain::run, 0, VectorMode::RC_custom, arguments...);
    TTI_STALLWAIT(p_stall::STALL_PACK, p_stall::WAIT_SFPU);
}
#endif
template <typename Chain, typename... Arguments>
inline void pack_thread_chain(Arguments... arguments) {
    PACK((run_chain_from_pack<Chain>(arguments...)));
}
