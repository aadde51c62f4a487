// The ways between a tile and strided memory: loading, storing and reducing.

#include <string_view>

#include "functions.h"
#include "tape.h"

namespace {

using std::string_view;

template <typename T>
void load(void* tile, char* memory, int64_t rows, int64_t columns, int64_t row_stride, int64_t column_stride) {
  const int64_t stride = column_stride / sizeof(T);
  for (int64_t row = 0; row < rows; row++) {
    T* __restrict to = (T*)tile + row * columns;
    const T* from = (const T*)(memory + row * row_stride);
    if (stride == 0)
      for (int64_t i = 0; i < columns; i++) to[i] = *from;
    else if (stride == 1)
      for (int64_t i = 0; i < columns; i++) to[i] = from[i];
    else
      for (int64_t i = 0; i < columns; i++) to[i] = from[i * stride];
  }
}

// Combines a row's entries in several lanes at once. The order depends on their number alone.
template <typename T, T combine(T, T)>
T fold(const T* entries, int64_t count) {
  constexpr int LANES = 32;
  T total = entries[0];
  int64_t done = 1;
  if (count >= LANES) {
    T lanes[LANES];
    for (int i = 0; i < LANES; i++) lanes[i] = entries[i];
    for (done = LANES; done + LANES <= count; done += LANES)
#pragma omp simd
      for (int i = 0; i < LANES; i++) lanes[i] = combine(lanes[i], entries[done + i]);
    for (int half = LANES / 2; half > 0; half /= 2)
      for (int i = 0; i < half; i++) lanes[i] = combine(lanes[i], lanes[half + i]);
    total = lanes[0];
  }
  for (; done < count; done++) total = combine(total, entries[done]);
  return total;
}

// Where a stride is 0, many entries of the tile are combined with one in memory.
template <typename T, T combine(T, T)>
void write(void* tile, char* memory, int64_t rows, int64_t columns, int64_t row_stride, int64_t column_stride) {
  const int64_t stride = column_stride / sizeof(T);
  for (int64_t row = 0; row < rows; row++) {
    const T* from = (const T*)tile + row * columns;
    T* __restrict to = (T*)(memory + row * row_stride);
    if (stride == 0)
      *to = combine(*to, fold<T, combine>(from, columns));
    else if (stride == 1)
      for (int64_t i = 0; i < columns; i++) to[i] = combine(to[i], from[i]);
    else
      for (int64_t i = 0; i < columns; i++) to[i * stride] = combine(to[i * stride], from[i]);
  }
}

template <typename T>
T latest(T, T b) {
  return b;
}

template <typename T>
T add(T a, T b) {
  return a + b;
}

// Layers' rows of floats are short, so the compiler's own loops would spend their time on prologues.
constexpr int64_t BLOCK = 8;
typedef float Block __attribute__((vector_size(4 * BLOCK), aligned(4), may_alias));

void load_floats(void* tile, char* memory, int64_t rows, int64_t columns, int64_t row_stride,
                 int64_t column_stride) {
  if (columns % BLOCK || column_stride) return load<float>(tile, memory, rows, columns, row_stride, column_stride);
  Block* to = (Block*)tile;
  for (int64_t row = 0; row < rows; row++) {
    const float x = *(const float*)(memory + row * row_stride);
#pragma GCC unroll 4
    for (int64_t i = 0; i < columns; i += BLOCK) *to++ = Block{x, x, x, x, x, x, x, x};
  }
}

void sum_floats(void* tile, char* memory, int64_t rows, int64_t columns, int64_t row_stride,
                int64_t column_stride) {
  const Block* const from = (const Block*)tile;
  const int64_t blocks = columns / BLOCK;
  if (columns % BLOCK == 0 && column_stride == 0) {
    for (int64_t row = 0; row < rows; row++) {
      const Block* const own = from + row * blocks;
      Block even = own[0], odd = {};
      int64_t i = 1;
      for (; i + 1 < blocks; i += 2) odd += own[i], even += own[i + 1];
      const Block x = even + (i < blocks ? odd + own[i] : odd);
      *(float*)(memory + row * row_stride) += ((x[0] + x[4]) + (x[2] + x[6])) + ((x[1] + x[5]) + (x[3] + x[7]));
    }
  } else if (columns % BLOCK == 0 && column_stride == sizeof(float) && row_stride == 0) {
    for (int64_t i = 0; i < blocks; i++) {
      Block total = ((Block*)memory)[i];
      for (int64_t row = 0; row < rows; row++) total += from[row * blocks + i];
      ((Block*)memory)[i] = total;
    }
  } else {
    write<float, add<float>>(tile, memory, rows, columns, row_stride, column_stride);
  }
}

template <typename T>
Transfer copying(string_view name) {
  if (name == "load") return load<T>;
  if (name == "store") return write<T, latest<T>>;
  return nullptr;
}

template <typename T>
Transfer ordering(string_view name) {
  if (name == "amax") return write<T, functions::maximum<T>>;
  if (name == "amin") return write<T, functions::minimum<T>>;
  return copying<T>(name);
}

template <typename T>
Transfer summing(string_view name) {
  return name == "sum" ? write<T, add<T>> : ordering<T>(name);
}

}  // namespace

// Returns null if there is no such transfer.
extern "C" Transfer find_transfer(const char* name, const char* dtype) {
  const string_view type = dtype;
  if (type == "float32" && string_view(name) == "load") return load_floats;
  if (type == "float32") return string_view(name) == "sum" ? sum_floats : ordering<float>(name);
  if (type == "float64") return summing<double>(name);
  if (type == "int64") return summing<int64_t>(name);
  if (type == "bool" || type == "uint8") return ordering<uint8_t>(name);
  if (type == "bfloat16") return copying<uint16_t>(name);
  return nullptr;
}
