// SFPU code of our own. A vector is the even or the odd columns of four rows of a 16x16 face.
constexpr int32_t face_vectors = 8, tile_vectors = 32;
inline void custom_sfpu_init() { MATH(SFPU_UNARY_INIT(unused)); }
