// Numbers the first row and the first column from 0. Broadcasting one gives each element its own index.
inline void write_lane_numbers(uint32_t address) {
#pragma GCC unroll 32
    for (int32_t lane = 0; lane < 32; ++lane) {
        const uint32_t bits = top_bits<uint32_t>(static_cast<float>(lane));
        *tile_element<uint32_t>(address, 0, lane) = bits;
        *tile_element<uint32_t>(address, lane, 0) = bits;
    }
}
