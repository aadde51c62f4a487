// Float32 matrix products. At the sizes of a gradient step, MKL is slow on AMD's processors.

#include <algorithm>
#include <cstring>
#include <utility>

#include "tape.h"
#include "threads.h"

namespace {

// A tile of the result stays in registers: 24 of the 32 under AVX-512, and 12 of the 16 under AVX2.
#ifdef __AVX512F__
constexpr int64_t LANES = 16, TILE_VECTORS = 4;
#elif defined(__AVX__)
constexpr int64_t LANES = 8, TILE_VECTORS = 2;
#else
constexpr int64_t LANES = 4, TILE_VECTORS = 2;
#endif
constexpr int64_t TILE_ROWS = 6, TILE_COLUMNS = TILE_VECTORS * LANES;
constexpr int64_t DEPTH = 256;                // terms of each sum in one pass, so that a panel stays in cache
constexpr int64_t WORTH_THREADS = 1'000'000;  // multiplications

typedef float Vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
using Panel = float[DEPTH][TILE_COLUMNS];

struct Matrix {
  float* data;
  int64_t rows, columns, row_stride, column_stride;

  float* at(int64_t row, int64_t column) const { return data + row * row_stride + column * column_stride; }
  Matrix part(int64_t row, int64_t column, int64_t height, int64_t width) const {
    return {at(row, column), std::min(height, rows - row), std::min(width, columns - column), row_stride,
            column_stride};
  }
};

typedef float Four __attribute__((vector_size(16), aligned(4), may_alias));

// Copy a transposed matrix, such as a linear layer's weights, in square blocks from the row `done` on, and
// return how far those reach. Interleaving a block's two halves log2(SIDE) times transposes it.
template <typename Row, int... I>
int64_t pack_transposed(const Matrix b, Panel panel, int64_t done, std::integer_sequence<int, I...>) {
  constexpr int SIDE = sizeof...(I), HALF = SIDE / 2;
  if (b.row_stride != 1 || b.columns % SIDE) return done;
  const int64_t end = b.rows - (b.rows - done) % SIDE;
  for (int64_t j = 0; j < b.columns; j += SIDE)
    for (int64_t k = done; k < end; k += SIDE) {
      Row block[SIDE];
      (std::memcpy(&block[I], b.at(k, j + I), sizeof(Row)), ...);
#pragma GCC unroll 4
      for (int round = 1; round < SIDE; round *= 2) {
        const Row old[] = {block[I]...};
#pragma GCC unroll 8
        for (int i = 0; i < HALF; i++) {
          const Row upper = old[i], lower = old[HALF + i];
          block[2 * i] = Row{(I % 2 ? lower[I / 2] : upper[I / 2])...};
          block[2 * i + 1] = Row{(I % 2 ? lower[HALF + I / 2] : upper[HALF + I / 2])...};
        }
      }
      (std::memcpy(&panel[k + I][j], &block[I], sizeof(Row)), ...);
    }
  return end;
}

// Copy a part of the right operand into contiguous rows, and pad them with zeros to whole vectors.
void pack(const Matrix b, Panel panel) {
  if (b.column_stride == 1 && b.columns == TILE_COLUMNS) {
    for (int64_t k = 0; k < b.rows; k++) std::memcpy(panel[k], b.at(k, 0), sizeof panel[k]);
    return;
  }
  if (b.columns % LANES)
    for (int64_t k = 0; k < b.rows; k++) *(Vector*)&panel[k][b.columns / LANES * LANES] = Vector{};
  int64_t done = 0;
  if constexpr (LANES == 16) done = pack_transposed<Vector>(b, panel, done, std::make_integer_sequence<int, LANES>());
  done = pack_transposed<Four>(b, panel, done, std::make_integer_sequence<int, 4>());
  for (int64_t k = done; k < b.rows; k++)
    for (int64_t j = 0; j < b.columns; j++) panel[k][j] = *b.at(k, j);
}

// Write a's product with the panel to c, or add it. A short tile repeats its last row, and drops the repeats.
template <int VECTORS>
void multiply(const Matrix a, const Panel panel, const Matrix c, bool add) {
  if constexpr (VECTORS > 1)
    if (c.columns <= (VECTORS - 1) * LANES) return multiply<VECTORS - 1>(a, panel, c, add);
  for (int64_t top = 0; top < a.rows; top += TILE_ROWS) {
    const float* rows[TILE_ROWS];
    Vector sums[TILE_ROWS][VECTORS];
#pragma GCC unroll 8
    for (int i = 0; i < TILE_ROWS; i++) {
      rows[i] = a.at(std::min(top + i, a.rows - 1), 0);
      for (int j = 0; j < VECTORS; j++) sums[i][j] = Vector{};
    }
    for (int64_t k = 0; k < a.columns; k++)
#pragma GCC unroll 8
      for (int i = 0; i < TILE_ROWS; i++)
        for (int j = 0; j < VECTORS; j++) sums[i][j] += rows[i][k * a.column_stride] * ((const Vector*)panel[k])[j];
#pragma GCC unroll 8
    for (int i = 0; i < TILE_ROWS; i++)
#pragma GCC unroll 8
      for (int j = 0; j < VECTORS; j++) {
        if (top + i >= a.rows) continue;
        float* out = c.at(top + i, j * LANES);
        const Vector sum = sums[i][j];
        if (const int64_t left = c.columns - j * LANES; left >= LANES)
          *(Vector*)out = add ? *(Vector*)out + sum : sum;
        else
          for (int lane = 0; lane < left; lane++) out[lane] = add ? out[lane] + sum[lane] : sum[lane];
      }
  }
}

Matrix matrix(const View& stack, Slots slots, int64_t index, int64_t rows, int64_t columns) {
  constexpr int64_t SIZE = sizeof(float);
  float* data = (float*)stack.at(slots, {0, 0, 0, index, 0, 0});
  return {data, rows, columns, stack.strides[RANK - 2] / SIZE, stack.strides[RANK - 1] / SIZE};
}

}  // namespace

// Each sum is taken in the same order on any number of threads.
void run(const Product& product, Slots slots, int threads) {
  const int64_t count = product.count, rows = product.rows, depth = product.depth, columns = product.columns;
  threads = count * rows * depth * columns < WORTH_THREADS ? 1 : available(threads);
  const int64_t panels = parts(columns, TILE_COLUMNS), height = parts(rows, parts(threads, count * panels));
  const int64_t bands = parts(rows, height);
  share(count * panels * bands, threads, [&](int64_t job) {
    const int64_t index = job / bands / panels, column = job / bands % panels * TILE_COLUMNS;
    const int64_t row = job % bands * height;
    const Matrix a = matrix(product.left, slots, index, rows, depth);
    const Matrix b = matrix(product.right, slots, index, depth, columns);
    const Matrix c = matrix(product.result, slots, index, rows, columns);
    alignas(64) Panel panel;
    for (int64_t k = 0; k < depth; k += DEPTH) {
      pack(b.part(k, column, DEPTH, TILE_COLUMNS), panel);
      multiply<TILE_VECTORS>(a.part(row, k, height, DEPTH), panel, c.part(row, column, height, TILE_COLUMNS), k > 0);
    }
  });
}
