// The part of the stand-in that lives in the program. It sends each call to labkit, and does as it
// is told until the call's result comes back. wire.py is the other end.
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>
#include <unwind.h>

#include <atomic>
#include <cerrno>
#include <climits>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <future>
#include <mutex>
#include <new>
#include <optional>
#include <thread>
#include <vector>

namespace {

using Word = uint64_t;
enum Order : Word { RETURN, ASK_AGAIN, READ, WRITE, WRITE_SOME, RUN, RUN_ON_THREAD, LOOK_UP, SHARE };
enum Message : Word { ANSWER, CALL };
constexpr int MOST_FRAMES = 48;
constexpr int MICROSECONDS_BETWEEN_ASKS = 300;
constexpr int FIRST_UNUSUAL_DESCRIPTOR = 64;  // programs take the lowest ones for their own

struct Header { Message kind; Word size; };
struct Frames { Word depth, places[MOST_FRAMES]; };
struct Call { char name[96]; Word thread, inheritance; Frames frames; char arguments[128]; };

char folder[PATH_MAX];  // this library's, which also has labkit's socket
int connection = -1;
ino_t connection_inode;
pid_t owner;
Word inheritance;  // tells labkit what a forked child has from its parent
std::recursive_mutex turn;
std::atomic<Word> calls_made;
thread_local std::optional<Frames> frames_of_launch;  // of the <<<...>>> that is being carried out

// A program can close every descriptor, and then open a file that gets the same number.
bool is_connected() {
    struct stat about;
    return !fstat(connection, &about) && about.st_ino == connection_inode;
}

[[noreturn]] void give_up() {
    perror("labkit: this process cannot reach the emulator");
    _exit(EXIT_FAILURE);
}

void connect_to_labkit() {
    int place = open(folder, O_PATH), first = socket(AF_UNIX, SOCK_STREAM, 0);
    sockaddr_un address = {AF_UNIX};  // which is too short for some folders' own paths
    snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/socket", place);
    while (connect(first, reinterpret_cast<sockaddr*>(&address), sizeof address))
        if (errno != EINTR) give_up();
    connection = fcntl(first, F_DUPFD_CLOEXEC, FIRST_UNUSUAL_DESCRIPTOR);
    close(place), close(first);
    struct stat about;
    if (fstat(connection, &about)) give_up();
    connection_inode = about.st_ino, owner = getpid();
}

void leave_parents_connection() {
    if (is_connected()) close(connection);
    new (&turn) std::recursive_mutex;  // a thread that held it does not exist in the child
}

// The transfer is SYS_sendto or SYS_recvfrom, since the stand-in replaces the functions for those.
void move_all(long transfer, void* start, size_t size) {
    for (char* bytes = static_cast<char*>(start); size;) {
        ssize_t moved = syscall(transfer, connection, bytes, size, MSG_NOSIGNAL, nullptr, nullptr);
        if (moved < 0 && errno == EINTR) continue;
        if (moved <= 0) _exit(EXIT_FAILURE);
        bytes += moved, size -= moved;
    }
}

void post(Message kind, void* bytes, Word size) {
    Header header = {kind, size};
    move_all(SYS_sendto, &header, sizeof header);
    move_all(SYS_sendto, bytes, size);
}

Word run(void* function, const Word* words) {
    return reinterpret_cast<Word (*)(Word, Word, Word, Word, Word, Word)>(function)(
        words[0], words[1], words[2], words[3], words[4], words[5]);
}

// Returns the new thread's number.
Word run_on_thread(void* function, const Word* words) {
    std::promise<Word> started;
    std::future<Word> number = started.get_future();
    std::thread([function, copy = std::vector<Word>(words, words + 6), started = std::move(started)]() mutable {
        started.set_value(syscall(SYS_gettid));
        run(function, copy.data());
    }).detach();
    return number.get();
}

// Maps a file that labkit has also mapped.
Word share(void* address, Word size, const char* path) {
    int file = open(path, O_RDWR | O_CLOEXEC);
    void* result = mmap(address, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, 0);
    close(file);
    return Word(result);
}

// `data` has the bytes, and then a flag for each that says whether to write it.
void write_some(char* target, const char* data, Word count) {
    for (Word n = 0; n < count; n++)
        if (data[count + n]) target[n] = data[n];
}

Word carry_out(Order order, void* target, char* data, Word size) {
    Word* words = reinterpret_cast<Word*>(data);
    switch (order) {
        case WRITE: memcpy(target, data, size); return 0;
        case WRITE_SOME: write_some(static_cast<char*>(target), data, size / 2); return 0;
        case RUN: return run(target, words);
        case RUN_ON_THREAD: return run_on_thread(target, words);
        case LOOK_UP: return Word(dlsym(RTLD_DEFAULT, data));
        case SHARE: return share(target, words[0], data + sizeof(Word));
        default: abort();
    }
}

// Returns the call's result, or nothing if the call has to wait. The program's memory is never
// given to a system call, so that a bad pointer is an ordinary crash.
std::optional<Word> obey() {
    for (;;) {
        struct { Order order; Word target, size; } request;
        move_all(SYS_recvfrom, &request, sizeof request);
        if (request.order == RETURN || request.order == ASK_AGAIN) {
            inheritance = request.size;
            return request.order == RETURN ? std::optional(request.target) : std::nullopt;
        }
        void* target = reinterpret_cast<void*>(request.target);
        char* buffer = static_cast<char*>(malloc(request.size));
        if (request.order == READ) {
            post(ANSWER, memcpy(buffer, target, request.size), request.size);
        } else {
            move_all(SYS_recvfrom, buffer, request.size);
            Word result = carry_out(request.order, target, buffer, request.size);
            post(ANSWER, &result, sizeof result);
        }
        free(buffer);
    }
}

std::optional<Word> ask(Call& call) {
    std::lock_guard<std::recursive_mutex> lock(turn);
    if (getpid() != owner || !is_connected()) connect_to_labkit();
    call.inheritance = inheritance, calls_made++;
    struct { Header header; Call call; } message = {{CALL, sizeof call}, call};
    move_all(SYS_sendto, &message, sizeof message);  // in one piece, so that labkit wakes only once
    return obey();
}

_Unwind_Reason_Code note_frame(_Unwind_Context* frame, void* into) {
    Frames& frames = *static_cast<Frames*>(into);
    int is_exact;  // or else it is where a call returns to, which can be the next line
    Word address = _Unwind_GetIPInfo(frame, &is_exact);
    frames.places[frames.depth++] = address - !is_exact - _r_debug.r_map->l_addr;
    return frames.depth < MOST_FRAMES ? _URC_NO_REASON : _URC_END_OF_STACK;
}

Frames call_stack() {
    Frames frames = {};
    _Unwind_Backtrace(note_frame, &frames);
    return frames;
}

}  // namespace

extern "C" Word labkit_forward(const char* name, const void* arguments, size_t size) {
    Call call = {{}, Word(syscall(SYS_gettid))};
    strncpy(call.name, name, sizeof call.name - 1);
    memcpy(call.arguments, arguments, size);
    call.frames = frames_of_launch ? *frames_of_launch : call_stack();
    if (strstr(name, "LaunchKernel")) frames_of_launch.reset();
    // A call that waits gives up the connection, so that other threads can make their calls.
    std::optional<Word> result;
    while (!(result = ask(call))) usleep(MICROSECONDS_BETWEEN_ASKS);
    return *result;
}

// An argument of 4 * N bytes. It is passed just as the integer, pointer or struct that it stands for.
template <int N> struct Argument { uint32_t words[N]; };

template <class... Arguments> Word forward(const char* name, Arguments... arguments) {
    char bytes[sizeof Call::arguments], *end = bytes;
    ((end = static_cast<char*>(mempcpy(end, &arguments, sizeof arguments))), ...);
    return labkit_forward(name, bytes, end - bytes);
}

__attribute__((constructor)) static void prepare() {
    Dl_info library;
    dladdr(folder, &library);
    memcpy(folder, library.dli_fname, strrchr(library.dli_fname, '/') - library.dli_fname);
    pthread_atfork(nullptr, nullptr, leave_parents_connection);
}
