// The stand-in's library for a process that labkit itself is in. It hands each call to in_process.py.
#include <cstdint>
#include <cstring>

using Word = uint64_t;

extern "C" {
Word (*labkit_answer)(const char* name, const void* arguments, size_t size);
Word labkit_work_done;
int Py_IsInitialized();
}
static Word& calls_made = labkit_work_done;  // what faults.cpp has been told holds until this changes

// Here a finding takes its line from Python's stack.
struct Frames {};
static Frames call_stack() { return {}; }
static thread_local Frames frames_of_launch;

// An argument of 4 * N bytes. It is passed just as the integer, pointer or struct that it stands for.
template <int N> struct Argument { uint32_t words[N]; };

template <class... Arguments> Word forward(const char* name, Arguments... arguments) {
    char bytes[(sizeof arguments + ... + 1)], *end = bytes;
    ((end = static_cast<char*>(mempcpy(end, &arguments, sizeof arguments))), ...);
    // A library unregisters its kernels as the process exits, which is after Python has ended.
    return Py_IsInitialized() ? labkit_answer(name, bytes, end - bytes) : 0;
}
