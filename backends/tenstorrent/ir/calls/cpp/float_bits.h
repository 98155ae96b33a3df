// The SFPU calls take a scalar as its bit pattern.
inline uint32_t float_bits(float value) { return __builtin_bit_cast(uint32_t, value); }
