// `kernel<<<...>>>(...)` pushes its configuration, and calls a function that nvcc wrote, which pops
// that and launches. To keep it here saves two of a launch's three calls to labkit.
#include <vector>

namespace {

struct Configuration { Argument<3> grid, block; Word shared_bytes, stream; Frames frames; };
// A launch's arguments can make launches too. It is a pointer so that it outlives destructors.
thread_local std::vector<Configuration>* configurations;

}  // namespace

extern "C" Word __cudaPushCallConfiguration(Argument<3> grid, Argument<3> block, Word shared_bytes, Word stream) {
    if (!configurations) configurations = new std::vector<Configuration>;
    configurations->push_back({grid, block, shared_bytes, stream, call_stack()});
    return 0;
}

extern "C" Word __cudaPopCallConfiguration(Argument<3>* grid, Argument<3>* block, Word* shared_bytes, Word* stream) {
    if (!configurations || configurations->empty()) return forward("labkitNoConfiguration");
    const Configuration& top = configurations->back();
    *grid = top.grid, *block = top.block, *shared_bytes = top.shared_bytes, *stream = top.stream;
    frames_of_launch = top.frames;
    configurations->pop_back();
    return 0;
}
