// Shares a kernel's jobs among threads. No kernel's result depends on their number.
#pragma once

#include <algorithm>
#include <cstdint>

#ifdef _OPENMP
#include <omp.h>

constexpr double STALL = 1e-3;                          // seconds lost to a thread that had no core
constexpr double BACK_OFF = 6, LONGEST_BACK_OFF = 0.5;  // seconds alone for each second lost, and at most

// On a busy machine, a helper may wait milliseconds for a core. After that, the caller works alone for a while.
inline thread_local double alone_until = 0;

inline int available(int threads) { return threads == 1 || omp_get_wtime() < alone_until ? 1 : threads; }

template <typename Work>
void share(int64_t jobs, int threads, const Work& work) {
  if (threads == 1) {  // entering OpenMP would take as long as the smallest kernels do
    for (int64_t job = 0; job < jobs; job++) work(job);
    return;
  }
  const double start = omp_get_wtime();
  double own_share = 0;
#pragma omp parallel num_threads(threads)
  {
    const double begun = omp_get_wtime();
#pragma omp for nowait
    for (int64_t job = 0; job < jobs; job++) work(job);
    if (omp_get_thread_num() == 0) own_share = omp_get_wtime() - begun;
  }
  const double end = omp_get_wtime(), lost = end - start - threads * own_share;
  if (lost > STALL) alone_until = end + std::min(BACK_OFF * lost, LONGEST_BACK_OFF);
}

#else

inline int available(int) { return 1; }

template <typename Work>
void share(int64_t jobs, int, const Work& work) {
  for (int64_t job = 0; job < jobs; job++) work(job);
}

#endif
