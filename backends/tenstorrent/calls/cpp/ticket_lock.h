// A lock for all the cores of a launch, in two semaphores of core (0, 0). Cores get it in the order that they ask.
// Adds one to a semaphore there. The NoC sends its old value to `reply`.
inline void count_up(int32_t semaphore, uint32_t reply) {
    const uint64_t counter = noc_core(0, 0, noc_semaphore_address(semaphore));
    noc_fast_atomic_increment<noc_mode, true>(
        noc_index, write_at_cmd_buf, counter, NOC_UNICAST_WRITE_VC, 1, 31, false, false, reply);
    noc_async_atomic_barrier();
}

inline void acquire_lock(int32_t tickets, int32_t served, uint32_t cb) {
    const uint32_t reply = get_write_ptr(cb);
    const auto* word = reinterpret_cast<volatile tt_l1_ptr uint32_t*>(reply);
    count_up(tickets, reply);
    const uint32_t ticket = *word;
    do {
        noc_async_read(noc_core(0, 0, noc_semaphore_address(served)), reply, sizeof(uint32_t));
        noc_async_read_barrier();
    } while (*word != ticket);
}

// The reply goes back to where TT-Metal's own increments expect it.
inline void release_lock(int32_t served) { count_up(served, MEM_NOC_ATOMIC_RET_VAL_ADDR); }
