// Runs a fused loop tile by tile, so that its intermediate values never leave the first-level cache.

#include "tape.h"
#include "threads.h"

namespace {

constexpr int ROWS = RANK - 2, COLUMNS = RANK - 1;
constexpr int64_t WORTH_THREADS = 1 << 16;  // entries

// A tile of the widest type. The padding spreads the registers over the sets of the cache.
struct alignas(64) Register {
  char bytes[8 * TILE + 576];
};

thread_local Register scratch[REGISTERS];

// What a register holds already. A scalar or a bias is the same for many tiles.
struct Loaded {
  const char* memory;
  int64_t count;
};

// A loop with much to compute, such as Adam's, reads in bursts that the processor's own prefetcher misses.
// GCC drops a call of a function that only prefetches, so this one must be inlined.
[[gnu::always_inline]] inline void prefetch_next_tile(const View& view, Slots slots, const int64_t (&at)[RANK]) {
  constexpr int64_t BYTES = TILE * sizeof(float), LINE = 64;
  if (view.strides[COLUMNS] != sizeof(float)) return;
  const char* const next = view.at(slots, at) + BYTES;
  for (int64_t byte = 0; byte < BYTES; byte += LINE) __builtin_prefetch(next + byte);
}

void sweep(const Loop& loop, Slots slots, const int64_t* begin, const int64_t* end, const int64_t* step) {
  const auto* inputs = (const Port*)(&loop + 1);
  const auto* instructions = (const Instruction*)(inputs + loop.inputs);
  const auto* outputs = (const Port*)(instructions + loop.instructions);
  void* registers[REGISTERS];
  Loaded loaded[REGISTERS];
  Register* const own = scratch;
  for (int64_t i = 0; i < loop.registers; i++) registers[i] = own + i;
  for (int64_t i = 0; i < loop.inputs; i++) loaded[i] = {};

  int64_t at[RANK];
  std::copy_n(begin, RANK, at);
  do {
    const int64_t rows = std::min(step[ROWS], end[ROWS] - at[ROWS]);
    const int64_t columns = std::min(step[COLUMNS], end[COLUMNS] - at[COLUMNS]);
    const int64_t count = rows * columns;
    const auto transfer = [&](const Port& port, char* memory) {
      port.transfer(registers[port.reg], memory, rows, columns, port.view.strides[ROWS],
                    port.view.strides[COLUMNS]);
    };
    for (int64_t i = 0; i < loop.inputs; i++) {
      char* const memory = inputs[i].view.at(slots, at);
      if (!inputs[i].transfer) {
        registers[inputs[i].reg] = memory;
      } else if (memory != loaded[i].memory || count > loaded[i].count) {
        transfer(inputs[i], memory);
        loaded[i] = {memory, count};
      }
    }
    for (int64_t i = 0; i < loop.outputs; i++)
      if (!outputs[i].transfer) registers[outputs[i].reg] = outputs[i].view.at(slots, at);
    if (loop.instructions >= 8 && at[COLUMNS] + 2 * TILE <= end[COLUMNS])
      for (int64_t i = 0; i < loop.inputs; i++) prefetch_next_tile(inputs[i].view, slots, at);
    for (int64_t i = 0; i < loop.instructions; i++) {
      const auto& [operation, result, operands] = instructions[i];
      operation(count, registers[result], registers[operands[0]], registers[operands[1]], registers[operands[2]]);
    }
    for (int64_t i = 0; i < loop.outputs; i++)
      if (outputs[i].transfer) transfer(outputs[i], outputs[i].view.at(slots, at));
  } while (advance(at, RANK, begin, end, step));
}

}  // namespace

void run(const Loop& loop, Slots slots, int threads) {
  const int64_t step[RANK] = {1, 1, 1, 1, loop.tile_rows, loop.tile_columns};
  const int64_t axis = loop.shared_axis;
  int64_t entries = 1;
  for (const int64_t size : loop.shape) entries *= size;
  threads = axis < 0 || entries < WORTH_THREADS ? 1 : available(threads);
  if (threads == 1) {
    constexpr int64_t origin[RANK] = {};
    return sweep(loop, slots, origin, loop.shape, step);
  }
  const int64_t length = parts(parts(loop.shape[axis], step[axis]), threads) * step[axis];
  share(parts(loop.shape[axis], length), threads, [&](int64_t job) {
    int64_t begin[RANK] = {}, end[RANK];
    std::copy_n(loop.shape, RANK, end);
    begin[axis] = job * length;
    end[axis] = std::min(end[axis], begin[axis] + length);
    sweep(loop, slots, begin, end, step);
  });
}
