// Replays a stretch of a tape.

#include "tape.h"

namespace {

enum Kind : int64_t { END, LOOP, PRODUCT, LOOKUP };

// Precedes each record.
struct Header {
  Kind kind;
  int64_t words;
};

// Returns false at an index that is out of range.
bool run(const Lookup& lookup, Slots slots) {
  constexpr int ROWS = RANK - 2, RUN = RANK - 1;
  constexpr int64_t origin[RANK] = {}, ones[RANK] = {1, 1, 1, 1, 1, 1};
  int64_t at[RANK] = {};
  do {
    char* const dense = lookup.dense.at(slots, at);
    char* const table = lookup.table.at(slots, at);
    const char* const indices = lookup.index.at(slots, at);
    for (int64_t row = 0; row < lookup.shape[ROWS]; row++) {
      int64_t index = *(const int64_t*)(indices + row * lookup.index.strides[ROWS]);
      if (index < lookup.lowest || index >= lookup.size) return false;
      if (index < 0) index += lookup.size;
      char* const place = table + row * lookup.table.strides[ROWS] + index * lookup.stride;
      lookup.transfer(dense + row * lookup.dense.strides[ROWS], place, 1, lookup.shape[RUN], 0,
                      lookup.table.strides[RUN]);
    }
  } while (advance(at, ROWS, origin, lookup.shape, ones));
  return true;
}

}  // namespace

// Returns 0, or else the size of the axis that an index has missed.
extern "C" int64_t replay(const int64_t* words, Slots slots, int threads) {
  while (true) {
    const Header& header = *(const Header*)words;
    const int64_t* record = words + 2;
    switch (header.kind) {
      case END:
        return 0;
      case LOOP:
        run(*(const Loop*)record, slots, threads);
        break;
      case PRODUCT:
        run(*(const Product*)record, slots, threads);
        break;
      case LOOKUP:
        if (const Lookup& lookup = *(const Lookup*)record; !run(lookup, slots)) return lookup.size;
        break;
    }
    words = record + header.words;
  }
}
