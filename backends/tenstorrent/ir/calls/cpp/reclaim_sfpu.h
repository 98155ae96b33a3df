// Waits until the pack thread has released every section, and so is done with the SFPU.
#ifdef TRISC_MATH
__attribute__((noipa)) void await_every_release() {
    tensix_sync();
    while (semaphore_read(semaphore::MATH_PACK) > 0) {}
}
#endif
inline void reclaim_sfpu() { MATH(await_every_release()); }
