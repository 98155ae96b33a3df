// The first word of Threefry-2x32 with 20 rounds, as in tilelang/ir/threefry.py.
__attribute__((noinline)) inline uint32_t threefry(uint32_t k0, uint32_t k1, uint32_t left, uint32_t right) {
    uint32_t k2 = k0 ^ k1 ^ 0x1BD11BDAu;
    left += k0, right += k1;
    for (uint32_t group = 1; group <= 5; ++group) {
        // A byte for each of its four rotations.
        for (uint32_t counts = group & 1 ? 0x061A0F0Du : 0x18101D11u; counts; counts >>= 8) {
            left += right;
            right = (right << (counts & 31) | right >> (-counts & 31)) ^ left;
        }
        const uint32_t used = k0;
        k0 = k1, k1 = k2, k2 = used;
        left += k0, right += k1 + group;
    }
    return left;
}
