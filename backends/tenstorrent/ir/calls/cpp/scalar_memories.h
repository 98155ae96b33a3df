// What scalar code reads and writes: stacks of matrices in L1 and in DRAM.
enum class BFloat16 : uint16_t {};

struct At {
    int32_t matrix, row, column;
};

template <typename T>
using ValueOf = std::conditional_t<std::is_same_v<T, BFloat16>, float, T>;

template <typename T>
inline volatile tt_l1_ptr T& in_l1(uint32_t address) {
    return *reinterpret_cast<volatile tt_l1_ptr T*>(address);
}

template <typename T>
inline ValueOf<T> load(uint32_t address) {
    if constexpr (std::is_same_v<T, BFloat16>) {
        return __builtin_bit_cast(float, uint32_t{in_l1<uint16_t>(address)} << 16);
    } else {
        return in_l1<T>(address);
    }
}

template <typename T>
inline void store(uint32_t address, ValueOf<T> value) {
    if constexpr (std::is_same_v<T, BFloat16>) {
        in_l1<uint16_t>(address) = __builtin_bit_cast(uint32_t, value) >> 16;
    } else {
        in_l1<T>(address) = value;
    }
}

__attribute__((noinline)) inline void copy_bytes(uint32_t to, uint32_t from, uint32_t bytes) {
    if ((to | from | bytes) % 4 == 0) {
        for (uint32_t n = 0; n < bytes; n += 4) in_l1<uint32_t>(to + n) = in_l1<uint32_t>(from + n);
    } else {
        for (uint32_t n = 0; n < bytes; n += 2) in_l1<uint16_t>(to + n) = in_l1<uint16_t>(from + n);
    }
}

// Lands at the next read barrier. The NoC moves bytes only between addresses that are alike in their low bits.
inline void move_in_l1(uint32_t to, uint32_t from, uint32_t bytes) {
    if (bytes >= 32 && (to ^ from) % L1_ALIGNMENT == 0) {
        noc_async_read(get_noc_addr(from), to, bytes);
    } else {
        copy_bytes(to, from, bytes);
    }
}

// A tile is four faces of 16 rows. A 64-bit element takes two of a row's 16 places.
template <typename T>
struct Tiling {
    static constexpr uint32_t face_columns = sizeof(T) == 8 ? 8 : 16, tile_columns = 2 * face_columns;
    static constexpr uint32_t pitch = face_columns * sizeof(T), tile_bytes = 64 * pitch;

    static uint32_t tile_of(At at, uint32_t rows, uint32_t columns) {
        const uint32_t down = (rows + 31) / 32, across = (columns + tile_columns - 1) / tile_columns;
        return (at.matrix * down + uint32_t(at.row) / 32) * across + uint32_t(at.column) / tile_columns;
    }
    static uint32_t offset_of(At at) {
        const uint32_t row = at.row, column = at.column;
        const uint32_t face = row / 16 % 2 * 2 + column / face_columns % 2;
        return (face * 16 + row % 16) * pitch + column % face_columns * sizeof(T);
    }
    // How far a rectangle can reach before it leaves the face.
    static int32_t rows_from(At at) { return 16 - uint32_t(at.row) % 16; }
    static int32_t columns_from(At at) { return face_columns - uint32_t(at.column) % face_columns; }
};

template <typename T, typename Layout>
struct InL1 : Layout {
    using Element = T;
    static constexpr bool is_in_l1 = true;
    uint32_t base;

    explicit InL1(uint32_t address) : base(address) { invalidate_l1_cache(); }
    uint32_t address_of(At at) const { return base + Layout::place_of(at); }
    ValueOf<T> get(At at) const { return load<T>(address_of(at)); }
    void set(At at, ValueOf<T> value) const { store<T>(address_of(at), value); }
    void settle() const { noc_async_read_barrier(); }
};

template <typename T, uint32_t Rows, uint32_t Columns>
struct InTiles : Tiling<T> {
    static uint32_t place_of(At at) {
        return Tiling<T>::tile_of(at, Rows, Columns) * Tiling<T>::tile_bytes + Tiling<T>::offset_of(at);
    }
};

template <typename T, uint32_t Rows, uint32_t Columns>
struct RowMajor {
    static constexpr uint32_t pitch = Columns * sizeof(T);
    static uint32_t place_of(At at) { return (at.matrix * Rows + at.row) * pitch + at.column * sizeof(T); }
    static int32_t rows_from(At) { return Rows; }
    static int32_t columns_from(At) { return Columns; }
};

template <typename T, uint32_t Rows, uint32_t Columns>
using Block = InL1<T, InTiles<T, Rows, Columns>>;
template <typename T, uint32_t Rows, uint32_t Columns>
using Scratch = InL1<T, RowMajor<T, Rows, Columns>>;

// A write sends only its own bytes, so other cores may write the rest of the tile. `staging` is 12 KiB of L1: the
// last two tiles that were read from, a ring through which misaligned bytes pass, and the moves that are due out of it.
template <typename T, typename Accessor>
class Tensor : public Tiling<T> {
    static constexpr uint32_t slot_bytes = 4096, ring_start = 8192, ring_end = 11776, move_bytes = 8, moves_end = 12288;
    static constexpr uint32_t line = NOC_DRAM_READ_ALIGNMENT_BYTES, no_page = ~0u;
    const Accessor& tensor;
    const uint32_t staging, rows, columns;
    uint32_t cached = no_page, older = no_page, slot = 0;  // `slot` is where the page `cached` is
    uint32_t ring = ring_start, moves = ring_end;
    bool has_written = true;  // by tile stores, if by nothing else

    uint64_t noc_address_of(At at) const { return tensor.get_noc_addr(page_of(at), this->offset_of(at)); }
    uint32_t page_of(At at) const { return this->tile_of(at, rows, columns); }

    void finish_writes() {
        if (has_written) noc_async_write_barrier();
        has_written = false;
    }
    // Room in the ring at the same place in a line as `like`.
    uint32_t claim(uint32_t like, uint32_t bytes) {
        const uint32_t size = (like % line + bytes + line - 1) / line * line;
        if (ring + size > ring_end || moves == moves_end) settle();
        ring += size;
        return staging + ring - size + like % line;
    }
    __attribute__((noinline)) void fetch(uint32_t page) {
        slot ^= slot_bytes;
        if (page != older) {
            noc_async_write_barrier();  // of this tensor, or out of the slot
            noc_async_read(tensor.get_noc_addr(page), staging + slot, this->tile_bytes);
            noc_async_read_barrier();
        }
        older = cached;
        cached = page;
    }

public:
    using Element = T;
    static constexpr bool is_in_l1 = false;

    Tensor(const Accessor& tensor, uint32_t staging, uint32_t rows, uint32_t columns) :
        tensor(tensor), staging(staging), rows(rows), columns(columns) {}

    uint32_t address_of(At at) {
        if (page_of(at) != cached) fetch(page_of(at));
        return staging + slot + this->offset_of(at);
    }
    ValueOf<T> get(At at) { return load<T>(address_of(at)); }

    __attribute__((noinline)) void set(At at, ValueOf<T> value) {
        const uint32_t page = page_of(at), offset = this->offset_of(at), room = claim(offset, sizeof(T));
        if (page == cached) store<T>(staging + slot + offset, value);
        if (page == older) store<T>(staging + (slot ^ slot_bytes) + offset, value);
        store<T>(room, value);
        static_cast<void>(load<T>(room));  // the store must have landed before the NoC reads it
        noc_async_write(room, tensor.get_noc_addr(page, offset), sizeof(T));
        has_written = true;
    }

    __attribute__((noinline)) void read(At at, uint32_t to, uint32_t bytes) {
        finish_writes();
        const uint64_t from = noc_address_of(at);
        if ((uint32_t(from) ^ to) % line == 0) return noc_async_read(from, to, bytes);
        const uint32_t room = claim(from, bytes);
        noc_async_read(from, room, bytes);
        in_l1<uint32_t>(staging + moves) = to;
        in_l1<uint32_t>(staging + moves + 4) = (room - staging) << 16 | bytes;
        moves += move_bytes;
    }

    __attribute__((noinline)) void write(At at, uint32_t from, uint32_t bytes) {
        const uint64_t to = noc_address_of(at);
        if ((uint32_t(to) ^ from) % L1_ALIGNMENT != 0) {
            const uint32_t room = claim(to, bytes);
            copy_bytes(room, from, bytes);
            from = room;
        }
        noc_async_write(from, to, bytes);
        cached = older = no_page;
        has_written = true;
    }

    __attribute__((noinline)) void settle() {
        finish_writes();
        noc_async_read_barrier();
        for (uint32_t move = staging + ring_end; move < staging + moves; move += move_bytes) {
            const uint32_t source = in_l1<uint32_t>(move + 4);
            move_in_l1(in_l1<uint32_t>(move), staging + (source >> 16), source & 0xffff);
        }
        noc_async_read_barrier();
        ring = ring_start;
        moves = ring_end;
    }
};

template <typename T, typename Accessor>
inline Tensor<T, Accessor> elements_of(const Accessor& tensor, uint32_t staging, uint32_t rows, uint32_t columns) {
    return {tensor, staging, rows, columns};
}

inline int32_t least(int32_t a, int32_t b, int32_t c) { return a < b ? (a < c ? a : c) : (b < c ? b : c); }

// Moves a rectangle in pieces that lie in one face of each memory. It has landed once both have settled.
template <typename To, typename From>
__attribute__((noinline)) void copy_rectangle(To& to, At target, From& from, At source, int32_t rows, int32_t columns) {
    for (int32_t row = 0, height = 1; row < rows && columns > 0; row += height) {
        for (int32_t column = 0, width = 0; column < columns; column += width) {
            At a{target.matrix, target.row + row, target.column + column};
            At b{source.matrix, source.row + row, source.column + column};
            height = least(rows - row, to.rows_from(a), from.rows_from(b));
            width = least(columns - column, to.columns_from(a), from.columns_from(b));
            uint32_t bytes = width * sizeof(typename To::Element), spans = height;
            if (bytes == To::pitch && bytes == From::pitch) bytes *= spans, spans = 1;
            for (; spans > 0; --spans, ++a.row, ++b.row) {
                if constexpr (!To::is_in_l1) {
                    to.write(a, from.address_of(b), bytes);
                } else if constexpr (!From::is_in_l1) {
                    from.read(b, to.address_of(a), bytes);
                } else {
                    move_in_l1(to.address_of(a), from.address_of(b), bytes);
                }
            }
        }
    }
}

template <typename To>
__attribute__((noinline)) void fill_rectangle(
    To& to, At target, int32_t rows, int32_t columns, ValueOf<typename To::Element> value) {
    using T = typename To::Element;
    for (int32_t row = 0; row < rows; ++row) {
        for (int32_t column = 0, width = 1; column < columns; column += width) {
            const At at{target.matrix, target.row + row, target.column + column};
            if constexpr (To::is_in_l1) {
                width = least(columns - column, to.columns_from(at), columns);
                const uint32_t start = to.address_of(at), end = start + width * sizeof(T);
                for (uint32_t address = start; address != end; address += sizeof(T)) store<T>(address, value);
            } else {
                to.set(at, value);
            }
        }
    }
}
