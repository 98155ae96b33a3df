namespace shared {
// GCC cannot unroll a loop whose end it does not know.
template <typename Int>
__attribute__((always_inline)) inline Int hidden(Int value) {
    asm("" : "+r"(value));
    return value;
}
}
