// A team of threads copies a strided tile. The layout decides how.
#pragma once

namespace rma {

// One dimension of a tile, in elements.
struct Axis {
  int extent, to_stride, from_stride;
};

struct Team {
  unsigned rank, size;
};

template <int BYTES> struct WordOf;
template <> struct WordOf<1> { using Type = unsigned char; };
template <> struct WordOf<2> { using Type = unsigned short; };
template <> struct WordOf<4> { using Type = unsigned; };
template <> struct WordOf<8> { using Type = uint2; };
template <> struct WordOf<16> { using Type = uint4; };

// Words are dealt out along `inner` first, so adjacent threads take adjacent words.
template <int BYTES, class T>
__device__ void deal_words(T* to, const T* from, Axis outer, Axis inner, Team team) {
  using Word = typename WordOf<BYTES>::Type;
  constexpr int IN_FLIGHT = 4;
  const unsigned columns = inner.extent, count = outer.extent * columns;
  if (team.rank >= count) return;

  // The divisions are made once. A thread then steps from each of its words to the next.
  unsigned row = team.rank / columns, column = team.rank % columns;
  const unsigned down = team.size / columns, along = team.size % columns;
#pragma unroll 1
  while (row < outer.extent) {
    Word loaded[IN_FLIGHT];
    int places[IN_FLIGHT];
    bool inside[IN_FLIGHT];
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; ++i) {
      const int origin = row * outer.from_stride + column * inner.from_stride;
      places[i] = row * outer.to_stride + column * inner.to_stride;
      inside[i] = row < outer.extent;
      if (inside[i]) loaded[i] = *reinterpret_cast<const Word*>(from + origin);
      row += down, column += along;
      if (column >= columns) ++row, column -= columns;
    }
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; ++i) {
      if (inside[i]) *reinterpret_cast<Word*>(to + places[i]) = loaded[i];
    }
  }
}

template <class T>
__device__ void copy_tile(T* to, const T* from, Axis outer, Axis inner, Team team) {
  constexpr int SIZE = sizeof(T);
  __builtin_assume(__isGlobal(to) && __isGlobal(from));

  // Follow the destination: a scattered store costs more than a scattered load.
  const bool crosswise = outer.extent > 1 && abs(outer.to_stride) < abs(inner.to_stride);
  if (crosswise || inner.extent == 1) {
    const Axis other = outer;
    outer = inner, inner = other;
  }
  const bool runs = inner.to_stride == 1 && inner.from_stride == 1;
  // Runs that follow one another on both sides are one long run.
  if (outer.extent == 1 ||
      (runs && outer.to_stride == inner.extent && outer.from_stride == inner.extent)) {
    inner.extent *= outer.extent;
    outer = {1, 0, 0};
  }

  // The middle of a run goes as vectors: the widest that align on both sides, in every row.
  const unsigned skews = (size_t(to) - size_t(from)) | SIZE * unsigned(outer.to_stride) |
                         SIZE * unsigned(outer.from_stride) | 16;
  const int bytes = skews & -skews, width = bytes / SIZE;
  int head = inner.extent, middle = 0;
  if (runs && width > 1) {
    head = min(int(-size_t(to) & (bytes - 1)) / SIZE, inner.extent);
    middle = (inner.extent - head) & -width;
    const Axis vectors = {middle >> (__ffs(width) - 1), width, width};
    if (bytes == 16) deal_words<16>(to + head, from + head, outer, vectors, team);
    if (SIZE < 8 && bytes == 8) deal_words<8>(to + head, from + head, outer, vectors, team);
    if (SIZE < 4 && bytes == 4) deal_words<4>(to + head, from + head, outer, vectors, team);
    if (SIZE < 2 && bytes == 2) deal_words<2>(to + head, from + head, outer, vectors, team);
  }
  // All that is left goes element by element: the rows' heads, and then their tails.
  const int tail = inner.extent - head - middle;
  if (head + tail == 0) return;
#pragma unroll 1
  for (int end = 0; end < 2; ++end) {
    const int first = end ? head + middle : 0;
    inner.extent = end ? tail : head;
    deal_words<SIZE>(to + first, from + first, outer, inner, team);
  }
}

}  // namespace rma
