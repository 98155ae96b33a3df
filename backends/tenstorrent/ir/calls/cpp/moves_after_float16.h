// Blackhole spreads and transposes 32-bit numbers through SrcB, in whatever format was last unpacked there. After a
// float16 that loses three bits of each exponent, so these stand for TT-Metal's calls and have it use the set format.
#include "api/compute/bcast.h"
#include "api/compute/transpose.h"
#include "api/compute/transpose_dest.h"
template <typename Move>
ALWI void in_set_format(bool is_32_bit, Move move) {
    if (is_32_bit) { MATH(TTI_SETC16(DISABLE_IMPLIED_SRCB_FMT_Base_ADDR32, 1)); }
    move();
    if (is_32_bit) { MATH(TTI_SETC16(DISABLE_IMPLIED_SRCB_FMT_Base_ADDR32, 0)); }
}
ALWI bool unpacks_to_dst([[maybe_unused]] uint32_t cb) {
#ifdef TRISC_MATH
    const auto format = DataFormat(get_operand_dst_format(cb));
    return format == DataFormat::Float32 || format == DataFormat::Int32 || format == DataFormat::UInt32;
#else
    return false;
#endif
}
template <BroadcastType spread>
ALWI void own_unary_bcast(uint32_t cb, uint32_t tile, uint32_t dst) {
    in_set_format(unpacks_to_dst(cb), [=]() __attribute__((always_inline)) { unary_bcast<spread>(cb, tile, dst); });
}
ALWI void own_transpose_tile(uint32_t cb, uint32_t tile, uint32_t dst) {
    in_set_format(unpacks_to_dst(cb), [=]() __attribute__((always_inline)) { transpose_tile(cb, tile, dst); });
}
template <bool is_32_bit>
ALWI void own_transpose_dest(uint32_t dst) {
    in_set_format(is_32_bit, [=]() __attribute__((always_inline)) { transpose_dest<is_32_bit>(dst); });
}
#define unary_bcast own_unary_bcast
#define transpose_tile own_transpose_tile
#define transpose_dest own_transpose_dest
