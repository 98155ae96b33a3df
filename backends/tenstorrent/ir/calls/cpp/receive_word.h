inline void receive_word(uint32_t cb) {
    invalidate_l1_cache();
#ifdef COMPILE_FOR_TRISC
    // Only the unpack thread has waited for the page, and it hands each half on to the other two.
    const uint32_t low = read_tile_value(cb, 0, 0);
    const uint32_t high = read_tile_value(cb, 0, 1);
#else
    const auto* page = reinterpret_cast<volatile tt_l1_ptr uint32_t*>(get_read_ptr(cb));
    const uint32_t low = page[0], high = page[1];
#endif
    steering_word = static_cast<int64_t>(uint64_t{high} << 32 | low);
}
