// The records of which a tape is made. assembly.py writes them as 64-bit words, in the order of their fields.
#pragma once

#include <cstdint>

constexpr int RANK = 6;        // axes of every record. Unused ones come first, and have the size 1.
constexpr int TILE = 512;      // entries that a loop takes through all of its instructions at once
constexpr int REGISTERS = 64;  // tiles that a loop can hold

// The address of each block of memory: the arena, the state, the arguments, the outputs and PyTorch's results.
using Slots = char* const*;

// A tensor's place in memory. Its offset and strides are in bytes.
struct View {
  int64_t slot, offset, strides[RANK];

  char* at(Slots slots, const int64_t (&index)[RANK]) const {
    int64_t distance = offset;
    for (int axis = 0; axis < RANK; axis++) distance += index[axis] * strides[axis];
    return slots[slot] + distance;
  }
};

// Computes `count` contiguous entries from up to three operands.
using Operation = void (*)(int64_t count, void* result, const void* a, const void* b, const void* c);

// Moves a contiguous tile from or to strided memory, or accumulates it there.
using Transfer = void (*)(void* tile, char* memory, int64_t rows, int64_t columns, int64_t row_stride,
                          int64_t column_stride);

// Ties a register to memory. Without a transfer, the memory is contiguous, and serves as the register.
struct Port {
  View view;
  int64_t reg;
  Transfer transfer;
};

struct Instruction {
  Operation operation;
  int64_t result, operands[3];
};

// Fused elementwise operations and reductions. Its inputs, instructions and outputs follow it.
struct Loop {
  int64_t shape[RANK], tile_rows, tile_columns;
  int64_t shared_axis;  // the axis along which threads may split it, or -1
  int64_t registers, inputs, instructions, outputs;
};

// Float32 matrix products, over the last three axes of the views. The result's rows are contiguous.
struct Product {
  int64_t count, rows, depth, columns;
  View result, left, right;
};

// Moves runs between `dense` and those places of `table` that `index` names. A run lies along the last axis.
struct Lookup {
  int64_t shape[RANK];
  View dense, table, index;
  int64_t size, stride;  // of the table's indexed axis
  int64_t lowest;        // the lowest valid index. A negative one counts from the end.
  Transfer transfer;
};

// Steps to the next index of the first `axes` axes, as an odometer does. Returns false after the last one.
inline bool advance(int64_t (&index)[RANK], int axes, const int64_t* begin, const int64_t* end,
                    const int64_t* step) {
  for (int axis = axes - 1; axis >= 0; axis--) {
    index[axis] += step[axis];
    if (index[axis] < end[axis]) return true;
    index[axis] = begin[axis];
  }
  return false;
}

inline int64_t parts(int64_t size, int64_t each) { return (size + each - 1) / each; }

void run(const Loop& loop, Slots slots, int threads);
void run(const Product& product, Slots slots, int threads);
