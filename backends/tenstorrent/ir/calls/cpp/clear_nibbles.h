// As fill_outside with zeros, for elements of four bits. A word has eight of them, and the first is its lowest.
inline void clear_nibbles(uint32_t address, int32_t kept_rows, int32_t kept_columns, int32_t rows, int32_t columns, float) {
    if (kept_rows >= rows && kept_columns >= columns) return;
    auto* words = reinterpret_cast<volatile tt_l1_ptr uint32_t*>(address);
    for (int32_t left = 0; left < columns; left += 8) {
        const int32_t kept = kept_columns - left;
        for (int32_t row = kept >= 8 ? kept_rows : 0; row < rows; ++row) {
            auto& word = words[(row / 16 * 2 + left / 16) * 32 + row % 16 * 2 + left / 8 % 2];
            word = row < kept_rows && kept > 0 ? word & ((1u << 4 * kept) - 1) : 0;
        }
    }
}
