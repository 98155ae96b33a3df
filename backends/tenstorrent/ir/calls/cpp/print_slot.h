// Prints tile `number` of a block that was packed from DST. Unlike dprint_tensix_dest_reg, this shows all 32 bits on
// Wormhole, and needs no debug bus, which simulators lack.
template <typename Value, typename Bits = uint32_t>
inline void print_slot(uint32_t cb, int32_t number) {
    [[maybe_unused]] const uint32_t address = get_tile_address(cb, number);
#if defined(UCK_CHLKC_MATH)
    invalidate_l1_cache();
    for (int32_t row = 0; row < 32; ++row) {
        [[maybe_unused]] const auto at = [&](int32_t column) {
            return __builtin_bit_cast(Value, uint32_t{*tile_element<Bits>(address, row, column)} << (32 - 8 * sizeof(Bits)));
        };
        DPRINT("{}:", row);
        for (int32_t j = 0; j < 32; j += 4) DPRINT(" {} {} {} {}", at(j), at(j + 1), at(j + 2), at(j + 3));
        DPRINT("\n");
    }
    mailbox_write(ckernel::ThreadId::UnpackThreadId, 1);
#elif defined(UCK_CHLKC_UNPACK)
    (void)mailbox_read(ckernel::ThreadId::MathThreadId);  // the block must not be popped before it is printed
#endif
}
