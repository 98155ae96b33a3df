// An element of tile `number` of a block: the one that the packer pushed last, or that this thread has waited for.
template <typename Value, typename Bits = uint32_t>
inline Value printed_element(uint32_t cb, int32_t count, int32_t number, int32_t row, int32_t column) {
#if defined(UCK_CHLKC_MATH)
    return 0;
#else
    const auto& queue = get_local_cb_interface(cb);
#if defined(UCK_CHLKC_PACK)
    ckernel::tensix_sync();
    const bool has_wrapped = queue.fifo_wr_ptr + queue.fifo_size == queue.fifo_limit;
    const uint32_t block = (has_wrapped ? queue.fifo_limit : queue.fifo_wr_ptr) - count * queue.fifo_page_size;
#else
    const uint32_t block = queue.fifo_rd_ptr;
#endif
    invalidate_l1_cache();
    const uint32_t bits = *tile_element<Bits>((block + number * queue.fifo_page_size) << cb_addr_shift, row, column);
    return __builtin_bit_cast(Value, bits << (32 - 8 * sizeof(Bits)));
#endif
}
