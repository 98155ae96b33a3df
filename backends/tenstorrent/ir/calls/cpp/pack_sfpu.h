// Runs the SFPU from the pack thread, on the half of DST that it holds, as TTNN's matmul runs its activation.
#ifdef TRISC_PACK
// The math thread uses the SFPU's registers between two of these calls, so none may be kept from one to the next.
template <typename Work, typename... Arguments>
__attribute__((noipa, flatten)) void borrow_sfpu(Work work, Arguments... arguments) {
    // tile_regs_wait holds back only the packer and such a stall as this, which then holds back the rest.
    TTI_STALLWAIT(p_stall::STALL_SFPU, p_stall::MATH);
    SFPU_UNARY_INIT(unused);
    work(arguments...);
    TTI_STALLWAIT(p_stall::STALL_PACK, p_stall::WAIT_SFPU);
}
#endif
