// Float32 matrix products of the sizes in a gradient step. products.py builds this file and says why.

#include <omp.h>
#include <torch/csrc/inductor/aoti_torch/c/shim.h>
#include <xmmintrin.h>

#include <algorithm>
#include <cstring>

namespace {

// A tile of the result stays in registers: 24 of the 32 under AVX-512, and 12 of the 16 under AVX2.
#ifdef __AVX512F__
constexpr int64_t LANES = 16, TILE_VECTORS = 4;
#else
constexpr int64_t LANES = 8, TILE_VECTORS = 2;
#endif
constexpr int64_t TILE_ROWS = 6, TILE_COLUMNS = TILE_VECTORS * LANES;
constexpr int64_t DEPTH = 256;                // terms of each sum in one pass, so that a panel stays in cache
constexpr int64_t WORTH_THREADS = 1'000'000;  // multiplications
constexpr double STALL = 1e-3;                // seconds lost to a thread that had no core
constexpr double BACK_OFF = 6, LONGEST_BACK_OFF = 0.5;  // seconds alone for each second lost, and at most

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

// Copy a part of the right operand into contiguous rows, and pad them with zeros to whole vectors.
void pack(const Matrix b, Panel panel) {
  if (b.column_stride == 1 && b.columns == TILE_COLUMNS) {
    for (int64_t k = 0; k < b.rows; k++) std::memcpy(panel[k], b.at(k, 0), sizeof panel[k]);
    return;
  }
  if (b.columns % LANES)
    for (int64_t k = 0; k < b.rows; k++) *(Vector*)&panel[k][b.columns / LANES * LANES] = Vector{};
  int64_t done = 0;
  if (b.row_stride == 1 && b.columns % 4 == 0)  // a transposed matrix, such as a linear layer's weights
    for (; done + 4 <= b.rows; done += 4)
      for (int64_t j = 0; j < b.columns; j += 4) {
        __m128 block[4];
        for (int i = 0; i < 4; i++) block[i] = _mm_loadu_ps(b.at(done, j + i));
        _MM_TRANSPOSE4_PS(block[0], block[1], block[2], block[3]);
        for (int i = 0; i < 4; i++) _mm_storeu_ps(&panel[done + i][j], block[i]);
      }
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

// A matrix or a stack of them.
struct Stack {
  int64_t dimensions, *sizes, *strides;
  void* data;

  explicit Stack(AtenTensorHandle tensor) {
    aoti_torch_get_dim(tensor, &dimensions);
    aoti_torch_get_sizes(tensor, &sizes);
    aoti_torch_get_strides(tensor, &strides);
    aoti_torch_get_data_ptr(tensor, &data);
  }
  int64_t count() const { return dimensions == 3 ? sizes[0] : 1; }
  Matrix operator[](int64_t index) const {
    const int64_t row = dimensions - 2;
    return {(float*)data + index * strides[0], sizes[row], sizes[row + 1], strides[row], strides[row + 1]};
  }
};

int64_t parts(int64_t size, int64_t each) { return (size + each - 1) / each; }

// On a busy machine, a helper may wait milliseconds for a core. After that, the caller works alone for a while.
thread_local double alone_until = 0;

template <typename Work>
void share(int64_t jobs, int64_t threads, const Work& work) {
  const double start = omp_get_wtime();
  double own_share = 0;
#pragma omp parallel
  {
    const double begun = omp_get_wtime();
#pragma omp for nowait
    for (int64_t job = 0; job < jobs; job++) work(job);
    if (omp_get_thread_num() == 0) own_share = omp_get_wtime() - begun;
  }
  const double end = omp_get_wtime(), lost = end - start - threads * own_share;
  if (lost > STALL) alone_until = end + std::min(BACK_OFF * lost, LONGEST_BACK_OFF);
}

}  // namespace

// Each sum is taken in the same order on any number of threads.
extern "C" AOTITorchError aoti_torch_cpu_small_product(AtenTensorHandle left, AtenTensorHandle right,
                                                       AtenTensorHandle* result) {
  const Stack a(left), b(right);
  const int64_t count = a.count(), rows = a[0].rows, depth = a[0].columns, columns = b[0].columns;
  const int64_t sizes[] = {count, rows, columns}, strides[] = {rows * columns, columns, 1};
  const int64_t skipped = 3 - a.dimensions;
  if (auto error = aoti_torch_empty_strided(a.dimensions, sizes + skipped, strides + skipped,
                                            aoti_torch_dtype_float32(), aoti_torch_device_type_cpu(), -1, result))
    return error;
  const Stack c(*result);

  const bool alone = count * rows * depth * columns < WORTH_THREADS || omp_get_wtime() < alone_until;
  const int64_t threads = alone ? 1 : omp_get_max_threads();
  const int64_t panels = parts(columns, TILE_COLUMNS), height = parts(rows, parts(threads, count * panels));
  const int64_t bands = parts(rows, height), jobs = count * panels * bands;
  const auto work = [&](int64_t job) {
    const int64_t index = job / bands / panels, column = job / bands % panels * TILE_COLUMNS;
    const int64_t row = job % bands * height;
    alignas(64) Panel panel;
    for (int64_t k = 0; k < depth; k += DEPTH) {
      pack(b[index].part(k, column, DEPTH, TILE_COLUMNS), panel);
      multiply<TILE_VECTORS>(a[index].part(row, k, height, DEPTH), panel,
                             c[index].part(row, column, height, TILE_COLUMNS), k > 0);
    }
  };
  if (threads == 1)  // entering OpenMP would take as long as the smallest products do
    for (int64_t job = 0; job < jobs; job++) work(job);
  else
    share(jobs, threads, work);
  return AOTI_TORCH_SUCCESS;
}
