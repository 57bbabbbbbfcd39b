// A host program that prints CuTe's layouts. A line is a name, a number of rows, and each
// element's address row by row. In TMEM that counts bits, and a lane is 2^21 of them.
#include <cstdio>
#include <cute/tensor.hpp>
#include <cute/atom/mma_traits_sm100.hpp>
#include <cutlass/detail/sm100_blockscaled_layout.hpp>

using namespace cute;

template <class Address>
void show(const char* name, int rows, int columns, Address address) {
  printf("%s;%d;", name, rows);
  for (int i = 0; i < rows * columns; ++i) printf(" %ld", long(address(i / columns, i % columns)));
  puts("");
}

template <class Fragment, int ROWS, int COLUMNS>
void matrix(const char* name, double bits, int step = 1) {
  const auto layout = Fragment::make(Shape<Shape<Int<ROWS>, Int<COLUMNS>>, _1, _1>{}).layout();
  show(name, ROWS, COLUMNS / step, [=](int row, int column) {
    return bits * int(layout(make_coord(row, column * step), 0, 0));
  });
}

// An element is one of a row's four copies of its first scale.
template <int ROWS, bool IS_A>
void scales(const char* name) {
  using Fragment = UMMA::tmem_sf_frg<uint8_t, 16, 1, IS_A>;
  const auto layout = Fragment::make(Shape<Shape<Int<ROWS>, Shape<_16, _4>>, _1, _1>{}).layout();
  show(name, ROWS, 4, [=](int row, int copy) {
    return 8 * layout(make_coord(make_coord(row, copy), 0), 0, 0);
  });
}

int main() {
  matrix<UMMA::tmem_frg_2sm<float>, 128, 64>("pair 256", 32);
  matrix<UMMA::tmem_frg_2sm<float>, 64, 128>("pair 128", 32);
  matrix<UMMA::tmem_frg_ws_1sm<float>, 128, 64>("ws 128", 32);
  matrix<UMMA::tmem_frg_ws_1sm<float>, 64, 64>("ws 64", 32);
  matrix<UMMA::tmem_frg_ws_1sm<float>, 32, 64>("ws 32", 32);
  // An element is the nibble of a group of k.
  matrix<UMMA::tmem_e_frg<tfloat32_t>, 128, 16>("metadata 32", 2, 2);
  matrix<UMMA::tmem_e_frg<half_t>, 128, 32>("metadata 16", 1, 4);
  matrix<UMMA::tmem_e_frg<uint8_t>, 128, 64>("metadata 8", 1, 4);
  matrix<UMMA::tmem_e_frg<float_e2m1_t>, 128, 128>("metadata 4", 0.5, 8);
  scales<128, true>("scales A");
  scales<256, false>("scales B");
  using Scaled = cutlass::detail::Sm1xxBlockScaledConfig<16>;
  const auto tiles = Scaled::tile_atom_to_shape_SFA(make_shape(200, 8, 160, 1));
  show("scale bytes in global memory", 200, 10, [=](int row, int s) { return tiles(row, 16 * s, 0); });
}
