// A lock for all the cores of a launch, in a semaphore of core (0, 0). Its low byte counts the cores that want or hold
// the lock, and the rest is the sum of their numbers. A core that finds itself alone there has it. One that is below
// the mean withdraws, so that in the end one is left.
inline uint32_t lock_claim(int32_t core) { return core << 8 | 1; }

inline void add_to_lock(int32_t semaphore, uint32_t amount) {
    noc_semaphore_inc(noc_core(0, 0, noc_semaphore_address(semaphore)), amount);
    noc_async_atomic_barrier();
}

inline uint32_t read_lock(int32_t semaphore, uint32_t cb) {
    noc_async_read(noc_core(0, 0, noc_semaphore_address(semaphore)), get_write_ptr(cb), sizeof(uint32_t));
    noc_async_read_barrier();
    return *reinterpret_cast<volatile tt_l1_ptr uint32_t*>(get_write_ptr(cb));
}

inline void release_lock(int32_t semaphore, int32_t core) { add_to_lock(semaphore, -lock_claim(core)); }

inline void acquire_lock(int32_t semaphore, int32_t core, uint32_t cb) {
    while (true) {
        while (read_lock(semaphore, cb) != 0) {}
        add_to_lock(semaphore, lock_claim(core));
        uint32_t claims;
        do {
            claims = read_lock(semaphore, cb);
            if (claims == lock_claim(core)) return;
        } while (core * (claims & 255) >= claims >> 8);
        release_lock(semaphore, core);
    }
}
