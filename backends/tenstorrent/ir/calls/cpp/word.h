// The integer that was last read from a tensor to steer this kernel.
static int64_t steering_word;
inline int64_t current_word() { return steering_word; }
