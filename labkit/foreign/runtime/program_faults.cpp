// This follows faults.cpp in a whole program, where labkit comes before the C library and `main`.
#include <sys/uio.h>

#include <initializer_list>

namespace {

__attribute__((constructor)) void watch_for_crashes() {
    static char spare[1 << 17];  // for when the crash is the stack's overflow
    stack_t stack = {spare, 0, sizeof spare};
    sigaltstack(&stack, nullptr);
    stack_choice = SA_ONSTACK;
    for (int signal : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT}) take_signal(signal);
}

// A system call does not fault on a protected page, but fails. So labkit hears of it beforehand.
void announce(const void* buffer, size_t size, Word writes) {
    if (size && Word(buffer) < guarded_end && guarded_start < Word(buffer) + size)
        forward("labkitWillTouch", buffer, size, writes);
}

void announce_each(Word buffers, int count, Word writes) {
    for (int n = 0; n < count; n++) announce(((iovec*)buffers)[n].iov_base, ((iovec*)buffers)[n].iov_len, writes);
}

}  // namespace

// Stands in for one of the C library's functions. The label is because headers declare that name.
#define ANNOUNCED(name, announcement)                                                              \
    extern "C" Word announced_##name(Word a, Word b, Word c, Word d, Word e, Word f) asm(#name);   \
    Word announced_##name(Word a, Word b, Word c, Word d, Word e, Word f) {                        \
        static void* real = dlsym(RTLD_NEXT, #name);                                               \
        announcement;                                                                              \
        const Word words[6] = {a, b, c, d, e, f};                                                  \
        return run(real, words);                                                                   \
    }

ANNOUNCED(read, announce((void*)b, c, true))
ANNOUNCED(pread, announce((void*)b, c, true))
ANNOUNCED(pread64, announce((void*)b, c, true))
ANNOUNCED(__read_chk, announce((void*)b, c, true))
ANNOUNCED(recv, announce((void*)b, c, true))
ANNOUNCED(recvfrom, announce((void*)b, c, true))
ANNOUNCED(readv, announce_each(b, c, true))
ANNOUNCED(fread_unlocked, announce((void*)a, b * c, true))
ANNOUNCED(fread, announce((void*)a, b * c, true))
ANNOUNCED(__fread_chk, announce((void*)a, c * d, true))
ANNOUNCED(write, announce((void*)b, c, false))
ANNOUNCED(pwrite, announce((void*)b, c, false))
ANNOUNCED(pwrite64, announce((void*)b, c, false))
ANNOUNCED(fwrite, announce((void*)a, b * c, false))
ANNOUNCED(fwrite_unlocked, announce((void*)a, b * c, false))
ANNOUNCED(send, announce((void*)b, c, false))
ANNOUNCED(sendto, announce((void*)b, c, false))
ANNOUNCED(writev, announce_each(b, c, false))
