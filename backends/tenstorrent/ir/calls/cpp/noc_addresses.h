// Logical coordinates are not the NoC's. The host passes those of each column and of each row.
inline uint32_t noc_column(int32_t x) { return get_common_arg_val<uint32_t>(noc_columns_argument + x); }
inline uint32_t noc_row(int32_t y) { return get_common_arg_val<uint32_t>(noc_rows_argument + y); }

inline uint64_t noc_core(int32_t x, int32_t y, uint32_t address) {
    return get_noc_addr(noc_column(x), noc_row(y), address);
}

// NoC 1 runs the other way, and so starts from the other corner.
inline uint64_t noc_rectangle(int32_t x, int32_t y, int32_t last_x, int32_t last_y, uint32_t address) {
    return noc_index == 0
        ? get_noc_multicast_addr(noc_column(x), noc_row(y), noc_column(last_x), noc_row(last_y), address)
        : get_noc_multicast_addr(noc_column(last_x), noc_row(last_y), noc_column(x), noc_row(y), address);
}

inline uint32_t noc_area(int32_t x, int32_t y, int32_t last_x, int32_t last_y) {
    return (last_x - x + 1) * (last_y - y + 1);
}

inline volatile tt_l1_ptr uint32_t* noc_word(int32_t semaphore) {
    return reinterpret_cast<volatile tt_l1_ptr uint32_t*>(noc_semaphore_address(semaphore));
}

inline int32_t noc_semaphore_value(int32_t semaphore) {
    invalidate_l1_cache();
    return *noc_word(semaphore);
}
