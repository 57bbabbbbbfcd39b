// This follows shim.cpp. It lets labkit tell when a buffer of the program's has died, and it keeps
// the buffers that the program may register on pages of their own, which labkit can protect.
#include <malloc.h>

#include <atomic>

extern "C" void *__libc_malloc(size_t), *__libc_pvalloc(size_t), *__libc_calloc(size_t, size_t);
extern "C" void *__libc_realloc(void*, size_t), __libc_free(void*);

namespace {

struct Watched { Word address, was_freed, is_registered; Watched* next; };
std::atomic<Watched*> watched;

struct Block { void* start; size_t size; };
constexpr int MOST_SEPARATE_BLOCKS = 8192;  // each wastes up to two pages
Block separate_blocks[8 * MOST_SEPARATE_BLOCKS];  // a hash table, which may forget a block
std::atomic<int> room_for_separate_blocks;

Block& place_of(void* start) { return separate_blocks[Word(start) / 4096 % std::size(separate_blocks)]; }

// The executable's table of strings has the name of each function that it imports.
__attribute__((constructor)) void separate_blocks_if_program_registers() {
    Word table[DT_NUM] = {};
    for (auto* entry = _r_debug.r_map->l_ld; entry->d_tag; entry++)
        if (entry->d_tag < DT_NUM) table[entry->d_tag] = entry->d_un.d_val;
    if (memmem(reinterpret_cast<void*>(table[DT_STRTAB]), table[DT_STRSZ], "HostRegister", strlen("HostRegister")))
        room_for_separate_blocks = MOST_SEPARATE_BLOCKS;
}

Watched* watch_on_heap(Word address, bool is_registered) {
    for (Watched* each = watched; each; each = each->next)
        if (each->address == address && each->is_registered == is_registered && (is_registered || !each->was_freed)) return each;
    return watched = new Watched{address, false, is_registered, watched};
}

void note_death(void* memory) {
    for (Watched* each = watched; each; each = each->next)
        if (!each->was_freed && each->address - Word(memory) < malloc_usable_size(memory)) {
            each->was_freed = true;
            if (each->is_registered) forward("labkitWillFree", each->address);
        }
    if (memory && place_of(memory).start == memory) place_of(memory) = {}, room_for_separate_blocks++;
}

struct Search { Word address, below, return_address; };

// Each frame ends with its return address, and the frames come in the order of their addresses.
_Unwind_Reason_Code look_in_frame(_Unwind_Context* frame, void* state) {
    Search& search = *static_cast<Search*>(state);
    Word end = _Unwind_GetCFA(frame);
    if (search.below <= search.address && search.address < end) search.return_address = end - sizeof(Word);
    search.below = end;
    return _URC_NO_REASON;
}

}  // namespace

// Returns the address of a word that cannot change while the buffer lives. On the stack, that is the
// return address of the buffer's function, which the next call from its caller overwrites.
extern "C" Word labkitWatch(Word address) {
    Search search = {address, ~Word(0)};
    _Unwind_Backtrace(look_in_frame, &search);
    return search.return_address ? search.return_address : Word(&watch_on_heap(address, false)->was_freed);
}

// Returns whether the buffer's pages hold nothing else.
extern "C" Word labkitWatchRegistered(void* start, size_t size) {
    watch_on_heap(Word(start), true)->was_freed = false;
    return place_of(start).start == start && place_of(start).size == size;
}

extern "C" void* malloc(size_t size) noexcept {
    if (room_for_separate_blocks <= 0) return __libc_malloc(size);
    void* memory = __libc_pvalloc(size);
    place_of(memory) = {memory, size}, room_for_separate_blocks--;
    return memory;
}

extern "C" void* calloc(size_t count, size_t size) noexcept {
    size_t bytes;
    if (room_for_separate_blocks <= 0 || __builtin_mul_overflow(count, size, &bytes)) return __libc_calloc(count, size);
    void* memory = malloc(bytes);
    if (memory) explicit_bzero(memory, bytes);  // the compiler would make memset a call of calloc
    return memory;
}

extern "C" void* realloc(void* memory, size_t size) noexcept { return note_death(memory), __libc_realloc(memory, size); }
extern "C" void free(void* memory) noexcept { note_death(memory), __libc_free(memory); }
