// Times statements by the core's wall clock. Each thread has a page for its readings, which the writer copies out.
static volatile uint32_t* scratch;
static volatile uint32_t* readings;

inline uint32_t now() { return *reinterpret_cast<volatile uint32_t*>(RISCV_DEBUG_REG_WALL_CLOCK_L); }

inline void open_page(uint32_t address) {
    scratch = reinterpret_cast<volatile uint32_t*>(address);
    readings = scratch + (THREAD + 1) * PAGE_WORDS;
}

// Waits for a thread to have come to its nth meeting.
inline void await(uint32_t thread, uint32_t meetings) {
    while (scratch[thread] < meetings) asm volatile("fence");
}

#ifdef COMPILE_FOR_TRISC
inline void drain() { ckernel::tensix_sync(); }

// The three compute threads start each measurement together, on an idle coprocessor.
__attribute__((noinline)) void meet() {
    static uint32_t meetings = 0;
    drain();
    scratch[THREAD] = ++meetings;
    for (uint32_t thread = 1; thread <= 3; ++thread) await(thread, meetings);
}
#else
inline void drain() {}
inline void meet() {}
#endif

__attribute__((noinline)) void record(uint32_t start, uint32_t issued, uint32_t done) {
    *readings++ = start;
    *readings++ = issued;
    *readings++ = done;
}

#define TIMED(...)                        \
    {                                     \
        meet();                           \
        const uint32_t start = now();     \
        asm volatile("" ::: "memory");    \
        __VA_ARGS__;                      \
        asm volatile("" ::: "memory");    \
        const uint32_t issued = now();    \
        drain();                          \
        record(start, issued, now());     \
    }

inline void close_page() {
    drain();
    scratch[THREAD] = FINISHED;
}
