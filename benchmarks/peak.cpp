// Prints the float32 operations per CPU second of one core, in multiply-adds that never leave its registers.

#include <algorithm>
#include <cstdio>
#include <ctime>

#ifdef __AVX512F__
constexpr int LANES = 16;
#elif defined(__AVX__)
constexpr int LANES = 8;
#else
constexpr int LANES = 4;
#endif
constexpr int CHAINS = 12;  // enough independent sums to keep every unit busy
constexpr long STEPS = 10'000'000;

typedef float Vector __attribute__((vector_size(4 * LANES)));

int main() {
  volatile float unknown = 0.5;
  double best = 0;
  for (int round = 0; round < 5; round++) {
    const Vector factor = Vector{} + unknown;
    Vector sums[CHAINS];
    for (int i = 0; i < CHAINS; i++) sums[i] = factor + float(i);
    const std::clock_t start = std::clock();
    for (long step = 0; step < STEPS; step++)
#pragma GCC unroll 12
      for (Vector& sum : sums) sum = sum * factor + factor;
    Vector total{};
    for (const Vector& sum : sums) total += sum;
    for (int lane = 0; lane < LANES; lane++) unknown = total[lane] / (2 * CHAINS);
    best = std::max(best, 2.0 * LANES * CHAINS * STEPS * CLOCKS_PER_SEC / (std::clock() - start));
  }
  std::printf("%f\n", best);
}
