// The first two common arguments are the alarm's address, which is the same in every core's L1, and this call's word.
__attribute__((noinline)) inline void sound_alarm() {
    static bool has_sounded = false;
    if (has_sounded) return;
    has_sounded = true;
    const uint32_t address = get_common_arg_val<uint32_t>(0);
    auto* own = reinterpret_cast<volatile tt_l1_ptr uint32_t*>(address);
    *own = get_common_arg_val<uint32_t>(1);
    static_cast<void>(*own);  // the store must have landed before it is sent
    const InterleavedAddrGen<false> cores{address, sizeof(uint32_t)};
    for (uint32_t core = 0; core < NUM_L1_BANKS; ++core) {
        noc_async_write(address, cores.get_noc_addr(core), sizeof(uint32_t));
    }
    noc_async_write_barrier();
}

// Sounds the alarm unless each bfloat16 in a tile's first row or column is less than `limit` in size.
inline void test_squares(uint32_t address, int32_t rows, int32_t columns, float limit) {
    invalidate_l1_cache();
    const int32_t count = rows > 0 && columns > 0 ? rows * columns : 0;
    const int32_t step = columns == 1 ? 16 : 1, face_step = columns == 1 ? 512 : 256;
    uint32_t largest = 0;
    for (int32_t first = 0; first < count; first += 16) {
        const auto* lane = tile_element<uint16_t>(address, 0, 0) + first / 16 * face_step;
        for (int32_t left = std::min<int32_t>(count - first, 16); left > 0; --left, lane += step) {
            largest = std::max<uint32_t>(largest, *lane & 0x7FFF);
        }
    }
    if (largest >= top_bits<uint16_t>(limit)) sound_alarm();
}
