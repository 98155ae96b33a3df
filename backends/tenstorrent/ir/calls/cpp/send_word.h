inline void send_word(uint32_t cb) {
    auto* page = reinterpret_cast<volatile tt_l1_ptr uint32_t*>(get_write_ptr(cb));
    page[0] = static_cast<uint32_t>(steering_word);
    page[1] = static_cast<uint32_t>(steering_word >> 32);
    static_cast<void>(page[1]);  // the stores must have landed before the push
}
