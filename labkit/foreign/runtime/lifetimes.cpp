// This follows shim.cpp. It lets labkit tell when a buffer of the program's has died.
#include <malloc.h>

#include <atomic>

extern "C" void __libc_free(void*);

namespace {

struct Watched { Word address, was_freed; Watched* next; };
std::atomic<Watched*> watched;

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
    if (search.return_address) return search.return_address;
    for (Watched* each = watched; each; each = each->next)
        if (each->address == address && !each->was_freed) return Word(&each->was_freed);
    watched = new Watched{address, false, watched};
    return Word(&watched.load()->was_freed);
}

extern "C" void free(void* memory) noexcept {
    for (Watched* each = watched; each; each = each->next)
        if (each->address - Word(memory) < malloc_usable_size(memory)) each->was_freed = true;
    __libc_free(memory);
}
