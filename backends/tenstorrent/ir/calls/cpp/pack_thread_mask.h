template <bool adds, typename... E>
inline void pack_thread_mask(uint32_t dst, float value, E... edges) {
    PACK((borrow_sfpu([](auto... own) { mask_slot<adds>(own...); }, dst, value, edges...)));
}
