// One thread keeps `stages` TMA loads in flight. With one stage, a round is a load's latency.
#include "common/copies.cuh"
#include "common/descriptors.cuh"
#include "stopwatch.cuh"

constexpr int ROW_WORDS = 32, MOST_STAGES = 32;

// The array is `tiles` tiles of `rows` rows, which are loaded in turn. `kept` gets the last ones.
__global__ void load_tiles(Lap* laps, int warm_rounds, int rounds,
                           const __grid_constant__ CUtensorMap map, int rows, int tiles, int stages,
                           uint4* kept) {
  extern __shared__ __align__(128) unsigned ring[];
  __shared__ MBarrier full[MOST_STAGES];
  const int tile_words = rows * ROW_WORDS;
  int stage = 0, parity = 1, tile = 0;  // a new mbarrier counts as having ended a phase of parity 1
  const auto wait_for_stage = [&] { if (!full[stage].is_over(parity)) full[stage].wait(parity); };
  const auto next_stage = [&] { if (++stage == stages) stage = 0, parity ^= 1; };

  for (int i = 0; i < stages; ++i) full[i].init(1);
  publish_to_tensor_cores();  // the TMA must see the barriers too
  time_rounds(laps, warm_rounds, rounds, [&] {
    wait_for_stage();
    full[stage].arrive_and_expect(4 * tile_words);
    tma::load(ring + stage * tile_words, map, 0, tile * rows, full[stage]);
    tile = tile + 1 < tiles ? tile + 1 : 0;
    next_stage();
  });
  for (int i = 0; i < stages; ++i) wait_for_stage(), next_stage();
  // The end of a row from each tile: a lone thread would take long over all of it.
  for (int i = 0; i < stages; ++i) kept[i] = ((const uint4*)(ring + (i + 1) * tile_words))[-1];
}
