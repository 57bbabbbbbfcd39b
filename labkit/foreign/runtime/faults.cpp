// This follows shim.cpp or in_process.cpp. It tells labkit of crashes, and of faults on the pages that
// labkit protects while work may be using them. calls/faults.py is the other end.
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

namespace {

enum Verdict : Word { CRASH, TRY_AGAIN, STEP };
// Where an access is harmless, although its page is protected for the sake of other bytes.
struct Harmless { Word start, end, protection, writes, valid_at; };
struct OpenPage { void* address; int protection; };

const Word PAGE = getpagesize();
Word guarded_start = ~Word(0), guarded_end;  // all the pages that were ever protected lie between
int stack_choice;  // SA_ONSTACK, once there is a spare stack that is large enough for the handler
struct sigaction programs_own[NSIG];
thread_local Harmless harmless;
thread_local OpenPage open_pages[8];
thread_local int open_count;

#ifdef __x86_64__
bool is_write(mcontext_t& registers) { return registers.gregs[REG_ERR] & 2; }
// With this flag, the processor raises SIGTRAP after one instruction.
void set_stepping(mcontext_t& registers, bool on) {
    registers.gregs[REG_EFL] = (registers.gregs[REG_EFL] & ~0x100) | (on ? 0x100 : 0);
}
#else  // There, a page stays open after a harmless access, and a store is judged as a load.
bool is_write(mcontext_t&) { return false; }
void set_stepping(mcontext_t&, bool) { open_count = 0; }
#endif

bool survives_fault(Word address, mcontext_t& registers) {
    Word writes = is_write(registers);
    bool is_known = harmless.valid_at == calls_made && writes <= harmless.writes &&
                    harmless.start <= address && address < harmless.end;
    if (!is_known) {
        Word verdict = forward("labkitFaulted", address, writes, &harmless);
        if (verdict != STEP) return verdict == TRY_AGAIN;
        harmless.writes = writes, harmless.valid_at = calls_made;
    }
    void* page = reinterpret_cast<void*>(address - address % PAGE);
    mprotect(page, PAGE, PROT_READ | PROT_WRITE);
    if (open_count < 8) open_pages[open_count++] = {page, int(harmless.protection)};
    set_stepping(registers, true);
    return true;
}

void on_signal(int signal, siginfo_t* about, void* context) {
    mcontext_t& registers = static_cast<ucontext_t*>(context)->uc_mcontext;
    int programs_errno = errno;
    Word address = Word(about->si_addr);
    bool is_guarded = signal == SIGSEGV && guarded_start <= address && address < guarded_end;
    if (signal == SIGTRAP && open_count) {
        while (open_count--) mprotect(open_pages[open_count].address, PAGE, open_pages[open_count].protection);
        open_count = 0;
        set_stepping(registers, false);
    } else if (!(is_guarded && survives_fault(address, registers))) {
        if (programs_own[signal].sa_handler == SIG_DFL)
            forward("labkitCrashed", signal, about->si_code, about->si_addr, &registers, sizeof registers);
        sigaction(signal, &programs_own[signal], nullptr);
        raise(signal);
    }
    errno = programs_errno;
}

void take_signal(int signal) {
    struct sigaction ours = {}, before;
    ours.sa_sigaction = on_signal;
    // A thread that starts during the handler would otherwise begin with the signal blocked.
    ours.sa_flags = SA_SIGINFO | SA_NODEFER | stack_choice;
    sigaction(signal, &ours, &before);
    if (before.sa_sigaction != on_signal) programs_own[signal] = before;
}

}  // namespace

extern "C" void labkit_watch_for_faults() { take_signal(SIGSEGV), take_signal(SIGTRAP); }

extern "C" void labkit_protect(Word address, Word size, Word protection) {
    labkit_watch_for_faults();  // a test framework may have its own handlers by now
    guarded_start = std::min(guarded_start, address), guarded_end = std::max(guarded_end, address + size);
    mprotect(reinterpret_cast<void*>(address), size, protection);
}
