// The library that labkit-nvcc links in place of all of NVIDIA's. It is static, so a program depends
// on no file of labkit's. Before `main`, it starts the program again under `labkit exec`, which
// loads the stand-in for CUDA into it. Each CUDA function here then jumps to the stand-in's.
// folder.py puts the definition of PYTHON in front of this file, and the functions' names after it.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <execinfo.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PRIVATE __attribute__((visibility("hidden")))

struct Slot { void* function; const char* name; };
extern PRIVATE struct Slot slots[];  // one for each function, and then an empty one
static void* stand_in;
// The section tells `labkit exec` that a file has this library in it.
static const char python[] __attribute__((section(".labkit_starter"))) = PYTHON;

// Where a function goes whose slot was not filled.
PRIVATE __attribute__((weak)) long labkit_lacks(struct Slot* slot) {
    if (!stand_in) {
        fprintf(stderr, "labkit: %s was called in a library that labkit-nvcc built, and that was "
                "loaded with dlopen. Start the program as `labkit exec PROGRAM`\n", slot->name);
        _exit(EXIT_FAILURE);
    }
    long (*forward)(const char*, const void*, long) = dlsym(stand_in, "labkit_forward");
    return forward(slot->name, "", 0);
}

// By then the program has begun its work, so it must not be started again.
static int is_within_dlopen(void) {
    void* frames[32];
    for (int depth = backtrace(frames, 32); depth--;) {
        Dl_info place;
        if (dladdr(frames[depth], &place) && place.dli_sname && !strcmp(place.dli_sname, "dlopen")) return 1;
    }
    return 0;
}

static void start_again(char* program, int count, char** words) {
    char typed[PATH_MAX];  // a program may look for its data beside the name by which it was started
    if (count && strchr(words[0], '/') && realpath(words[0], typed) && !strcmp(typed, program)) program = words[0];
    const char* start[] = {python, "-P", "-m", "_labkit_command", "exec", program, "--"};
    char** command = calloc(count + 7, sizeof(char*));
    memcpy(command, start, sizeof start);
    for (int n = 1; n < count; n++) command[6 + n] = words[n];
    if (getenv("LABKIT_EXECUTABLE")) unsetenv("LD_PRELOAD");  // it has the stand-in of the program that started this one
    execv(python, command);
    execvp("labkit", command + 3);  // the program may have been copied to another machine
    fprintf(stderr, "%s runs on labkit's emulator, but %s is not here, and labkit is not on the PATH\n", program, python);
    _exit(127);
}

// The priority puts it before the constructors that register the kernels.
__attribute__((weak, visibility("protected"), constructor(101))) void labkit_start(int count, char** words) {
    char program[PATH_MAX];
    const char* served = getenv("LABKIT_EXECUTABLE");
    if (!realpath("/proc/self/exe", program)) perror("labkit: /proc/self/exe"), _exit(EXIT_FAILURE);
    if (served && !strcmp(served, program)) stand_in = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    if (!stand_in && !is_within_dlopen()) start_again(program, count, words);
    for (struct Slot* slot = slots; stand_in && slot->name; slot++) {
        void* function = dlsym(stand_in, slot->name);
        if (function) slot->function = function;
    }
    dlerror();  // the program may look at it
}

// A jump leaves the arguments as they are, whatever their types. The register that holds the slot's
// address is one in which no argument is ever passed.
#ifdef __x86_64__
#define JUMP "lea 1f(%rip), %r11; jmp *(%r11)"
asm(".text; unfilled: mov %r11, %rdi; jmp labkit_lacks");
#else
#define JUMP "adrp x16, 1f; add x16, x16, :lo12:1f; ldr x17, [x16]; br x17"
asm(".text; unfilled: mov x0, x16; b labkit_lacks");
#endif

#define SLOTS ".pushsection .data.labkit_slots, \"aw\"; "
#define FIRST_SLOT asm(SLOTS ".balign 8; slots: .popsection");
#define LAST_SLOT asm(SLOTS ".quad 0, 0; .popsection");
#define FUNCTION(name)                                                                    \
    asm(".pushsection .text; .weak " name "; .protected " name "; .type " name ", %function;" \
        name ": " JUMP "; .popsection;"                                                   \
        SLOTS "1: .quad unfilled, 2f; .popsection;"                                       \
        ".pushsection .rodata; 2: .asciz \"" name "\"; .popsection");
