// Where SFPU instructions repeat within a basic block, SFPI records them once and replays them. It overlooks that a
// function called in between may record over them. This ends the block, and costs no instruction.
__attribute__((always_inline)) inline void forget_replays() {
#ifdef TRISC_MATH
    asm goto("" : : : : next);
next:;
#endif
}
