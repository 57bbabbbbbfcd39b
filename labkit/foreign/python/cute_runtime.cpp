// In the place of CuTe DSL's own runtime library. cute_runtime.py adds a FORWARD for each of CUDA's calls.
#include <cstdint>
#include <string>

using Word = uint64_t;
#define WORDS Word a, Word b, Word c, Word d, Word e, Word f, Word g, Word h, Word i, Word j
#define FORWARD(name) \
    extern "C" { int (*labkit##name)(WORDS); int name(WORDS) { return labkit##name(a, b, c, d, e, f, g, h, i, j); } }

// The rest is for functions that are compiled with --enable-tvm-ffi.
static const char* ERROR_KIND = "CUDADialectError";
static std::string message_for(int code) { return "CUDA Error Code: " + std::to_string(code); }

extern "C" {

int labkit_devices;

int cuda_dialect_init_library_once(void** library, int (*load)(void**), int (*prepare)(void**, int),
                                   void (*raise)(const char*, const char*)) {
    if (*library) return 0;
    int code = load(library);
    for (int device = 0; !code && device < labkit_devices; device++) code = prepare(library, device);
    if (!code) return 0;
    *library = nullptr;
    raise(ERROR_KIND, message_for(code).c_str());
    return code;
}

// It can be called after Python has ended, so the library just stays loaded.
void cuda_dialect_unload_library_once(void**) {}

void CuteDSLRT_TVMFFISetRaisedCudaError(void (*raise)(const char*, const char**, int), int code) {
    std::string message = message_for(code);
    const char* parts[] = {message.c_str()};
    raise(ERROR_KIND, parts, 1);
}

}
