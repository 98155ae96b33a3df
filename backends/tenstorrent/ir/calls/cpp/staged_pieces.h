// DRAM is read only to an address that is at the same place in a line. Other pieces wait in 16 KiB of `staging`, which
// starts with the list of their moves, and go on from there, as L1 has shorter lines.
inline void move_staged(uint32_t staging, uint32_t count) {
    const auto* moves = reinterpret_cast<volatile tt_l1_ptr uint32_t*>(staging);
    noc_async_read_barrier();
#pragma GCC unroll 0
    for (uint32_t n = 0; n < count; ++n) {
        const uint32_t from = moves[2 * n + 1];
        noc_async_read<NOC_MAX_BURST_SIZE>(get_noc_addr(staging + (from >> 16)), moves[2 * n], from & 0xffff);
    }
    noc_async_read_barrier();
}

template <typename Accessor>
FORCE_INLINE void read_staged_pieces(const Accessor& tensor, const Rectangle& r, uint32_t staging) {
    constexpr uint32_t line = NOC_DRAM_READ_ALIGNMENT_BYTES, start = 2048, end = 16384;
    static_assert((end - start) / 64 * 8 <= start, "each piece takes 64 bytes or more, and its move 8");
    auto* moves = reinterpret_cast<volatile tt_l1_ptr uint32_t*>(staging);
    uint32_t count = 0, room = start;
    for_each_piece(tensor, r, noc_index, [&](uint64_t far, uint32_t near, uint32_t bytes) {
        if ((uint32_t(far) ^ near) % line != 0) {
            const uint32_t skew = uint32_t(far) % line, taken = (skew + bytes + 63) / 64 * 64;
            if (room + taken > end) move_staged(staging, count), count = 0, room = start;
            moves[2 * count] = near;
            moves[2 * count + 1] = (room + skew) << 16 | bytes;
            near = staging + room + skew;
            room += taken, ++count;
        }
        noc_async_read<NOC_MAX_BURST_SIZE>(far, near, bytes);
    });
    if (count > 0) move_staged(staging, count);
}
