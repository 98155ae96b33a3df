// Copies one tensor to another, which may have other padding, other tiled axes and integers of another width.
// Where the two are otherwise alike, either may be row-major. `From`, `To`, `rank`, `cores`, `are_tiled_alike`,
// `is_from_rows` and `is_to_rows` are defined above. The common arguments are the two addresses,
// and then for each axis its size, its `Axis` in the source and its `Axis` in the target.
#include "api/dataflow/dataflow_api.h"

enum Role : uint32_t { Stacked, Rows, Columns };

struct Place {
    uint32_t page, element;
    Place operator+(Place other) const { return {page + other.page, element + other.element}; }
};

// A tile is four 16x16 faces, each of them row-major.
inline uint32_t element_of(uint32_t role, uint32_t lane) {
    return role == Rows ? lane / 16 * 512 + lane % 16 * 16 : lane / 16 * 256 + lane % 16;
}

// An axis is cut into chunks, each of whole tiles. A stacked axis has chunks of one. The strides count pages.
struct Axis {
    uint32_t role, chunk, chunk_stride, tile_stride;

    static Axis at(uint32_t word) {
        const auto get = [word](uint32_t n) { return get_common_arg_val<uint32_t>(word + n); };
        return {get(0), get(1), get(2), get(3)};
    }
    Place place_of(uint32_t index) const {
        const uint32_t lane = index % chunk;
        return {index / chunk * chunk_stride + lane / 32 * tile_stride, element_of(role, lane % 32)};
    }
};

// Calls `move(row, column, address, bytes)` for each row of each face of the tile at `tile`, within these counts.
template <typename Move>
void for_each_face_row(uint32_t tile, const uint32_t counts[2], Move move) {
    for (uint32_t row = 0; row < counts[0]; ++row) {
        for (uint32_t column = 0; column < counts[1]; column += 16) {
            const uint32_t element = element_of(Rows, row) + element_of(Columns, column), left = counts[1] - column;
            move(row, column, tile + element * sizeof(To), (left < 16 ? left : 16) * sizeof(To));
        }
    }
}

void kernel_main() {
    static_assert(!(is_from_rows || is_to_rows) || (are_tiled_alike && sizeof(From) == sizeof(To)));
    constexpr TensorAccessorArgs<0> source_pages;
    constexpr TensorAccessorArgs<source_pages.next_compile_time_args_offset()> target_pages;
    const auto source = TensorAccessor(source_pages, get_common_arg_val<uint32_t>(0));
    const auto target = TensorAccessor(target_pages, get_common_arg_val<uint32_t>(1));
    constexpr bool is_plain_copy = are_tiled_alike && sizeof(From) == sizeof(To);
    const uint32_t loaded = get_write_ptr(0), stored = is_plain_copy ? loaded : loaded + 4096;
    const auto* before = reinterpret_cast<volatile tt_l1_ptr From*>(loaded);
    auto* after = reinterpret_cast<volatile tt_l1_ptr To*>(stored);
    uint32_t loaded_page = ~0u;
    const auto load = [&](uint32_t page) {
        if (page == loaded_page) return;
        noc_async_read_page(loaded_page = page, source, loaded);
        noc_async_read_barrier();
    };

    for (uint32_t tile = get_arg_val<uint32_t>(0);; tile += cores) {
        // Where the source has this tile of the target: a corner, plus a part for each row and each column.
        Place corner{0, 0}, lanes[2][32] = {};
        uint32_t rest = tile, page = 0, counts[2] = {1, 1};
        uint32_t first_row = 0, first_column = 0;  // among all the rows of a row-major tensor
        for (uint32_t word = 2; word < 2 + 9 * rank; word += 9) {
            const uint32_t size = get_common_arg_val<uint32_t>(word);
            const Axis from = Axis::at(word + 1), to = Axis::at(word + 5);
            const uint32_t in_chunk = (to.chunk + 31) / 32, tiles = (size + to.chunk - 1) / to.chunk * in_chunk;
            const uint32_t lane = rest % in_chunk * 32, first = rest % tiles / in_chunk * to.chunk + lane;
            rest /= tiles;
            page += to.place_of(first).page;
            if constexpr (is_from_rows || is_to_rows) {
                (to.role == Columns ? first_column : first_row) = to.role == Columns ? first : first_row * size + first;
                if (to.role != Stacked) counts[to.role - Rows] = size - first < 32 ? size - first : 32;
            }
            if (to.role == Stacked || are_tiled_alike) {
                corner = corner + from.place_of(first);
                continue;
            }
            uint32_t& count = counts[to.role - Rows];
            for (count = 0; count < 32 && lane + count < to.chunk && first + count < size; ++count) {
                lanes[to.role - Rows][count] = from.place_of(first + count);
            }
        }
        if (rest != 0) return;
        if constexpr (is_from_rows) {
            // Each row comes to the start of a line, as DRAM needs, and goes on from there to its two faces.
            const auto line = [&](uint32_t row) { return loaded + 4096 + row * 128; };
            for (uint32_t row = 0; row < counts[0]; ++row) {
                const uint64_t from = source.get_noc_addr(first_row + row, first_column * sizeof(From));
                noc_async_read(from, line(row), counts[1] * sizeof(From));
            }
            noc_async_read_barrier();
            for_each_face_row(stored, counts, [&](uint32_t row, uint32_t column, uint32_t address, uint32_t bytes) {
                noc_async_read(get_noc_addr(line(row) + column * sizeof(From)), address, bytes);
            });
            noc_async_read_barrier();
        } else if constexpr (are_tiled_alike) {
            load(corner.page);
            for (uint32_t n = 0; n < 1024 * !is_plain_copy; ++n) after[n] = static_cast<To>(before[n]);
        } else {
            // The inner loop is the one that stays within a page, if either does.
            const uint32_t inner = lanes[1][0].page == lanes[1][1].page || counts[0] == 1, outer = 1 - inner;
            for (uint32_t a = 0; a < counts[outer]; ++a) {
                const Place start = corner + lanes[outer][a];
                auto* line = after + element_of(Rows + outer, a);
                for (uint32_t b = 0; b < counts[inner]; ++b) {
                    const Place from = start + lanes[inner][b];
                    load(from.page);
                    line[element_of(Rows + inner, b)] = static_cast<To>(before[from.element]);
                }
            }
        }
        after[0] = after[0];
        static_cast<void>(after[0]);  // that last store, and so all, must have landed before the NoC reads them
        if constexpr (is_to_rows) {
            for_each_face_row(stored, counts, [&](uint32_t row, uint32_t column, uint32_t address, uint32_t bytes) {
                const uint32_t offset = (first_column + column) * sizeof(To);
                noc_async_write(address, target.get_noc_addr(first_row + row, offset), bytes);
            });
        } else {
            noc_async_write_page(page, target, stored);
        }
        noc_async_write_barrier();
    }
}
