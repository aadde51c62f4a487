// Functions of one number. Those of a float have no branches or calls, so that a loop over them is vectorised.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

namespace functions {

template <typename To, typename From>
To bits_as(From value) {
  To result;
  std::memcpy(&result, &value, sizeof result);
  return result;
}

// Both return NaN if either operand is NaN, as PyTorch's do.
template <typename T>
T maximum(T a, T b) {
  return (a > b) | (a != a) ? a : b;
}

template <typename T>
T minimum(T a, T b) {
  return (a < b) | (a != a) ? a : b;
}

// The first part of log(2) has so few bits that its product with an exponent is exact.
constexpr float LOG_2_HIGH = 0.693359375f, LOG_2_LOW = 0.6931471805599453 - 0.693359375;

// exp(x), as 2^exponent * (1 + excess).
struct Exponential {
  int32_t exponent;
  float excess;

  explicit Exponential(float x) {
    constexpr float ROUNDER = 3 << 22;  // a sum with it has no bits left for a fraction
    x = x < -104.f ? -104.f : x;        // beyond these, the result is 0 or infinite
    x = x > 89.f ? 89.f : x;
    const float shifted = x * 1.44269504f + ROUNDER, whole = shifted - ROUNDER;
    const float r = x - whole * LOG_2_HIGH - whole * LOG_2_LOW;
    const float tail = 1.f / 24 + r * (1.f / 120 + r * (1.f / 720 + r * (1.f / 5040)));
    exponent = bits_as<int32_t>(shifted) - bits_as<int32_t>(ROUNDER);
    excess = r + r * r * (1.f / 2 + r * (1.f / 6 + r * tail));
  }

  static float power_of_two(int32_t n) { return bits_as<float>(uint32_t(n + 127) << 23); }

  // Two factors reach the subnormal numbers and infinity, which one cannot.
  float value() const {
    return (1 + excess) * power_of_two(exponent >> 1) * power_of_two(exponent - (exponent >> 1));
  }
};

inline float exp_of(float x) { return Exponential(x).value(); }

inline float expm1_of(float x) {
  const Exponential power(x);
  const float far = power.value() - 1;
  return power.exponent == 0 ? power.excess : far;
}

inline float tanh_of(float x) {
  const float size = std::fabs(x);
  const Exponential power(size > 10.f ? 20.f : 2 * size);
  const float scale = Exponential::power_of_two(power.exponent);
  const float rise = scale * power.excess + (scale - 1);
  return std::copysign(rise / (rise + 2), x);
}

// With x = 2^exponent * m and m near 1, log(m) is the series of 2 atanh((m - 1) / (m + 1)).
inline float log_of(float x) {
  const bool is_subnormal = x < 0x1p-126f;
  const int32_t bits = bits_as<int32_t>(is_subnormal ? x * 0x1p23f : x);
  const int32_t shift = (bits - bits_as<int32_t>(0.70710678f)) >> 23;
  const float m = bits_as<float>(uint32_t(bits) - (uint32_t(shift) << 23));
  const float exponent = float(shift) - (is_subnormal ? 23.f : 0.f);
  const float s = (m - 1) / (m + 1), q = s * s;
  const float series = 2 * s + s * q * (2.f / 3 + q * (2.f / 5 + q * (2.f / 7 + q * (2.f / 9))));
  float result = exponent * LOG_2_HIGH + (exponent * LOG_2_LOW + series);
  result = x < INFINITY ? result : x;
  result = x == 0 ? -INFINITY : result;
  return x < 0 ? NAN : result;
}

// The quotient makes up for the rounding of 1 + x.
inline float log1p_of(float x) {
  const float sum = 1 + x, result = log_of(sum) * (x / (sum - 1));
  return (sum == 1) | (x == INFINITY) ? x : result;
}

inline double exp_of(double x) { return std::exp(x); }
inline double expm1_of(double x) { return std::expm1(x); }
inline double tanh_of(double x) { return std::tanh(x); }
inline double log_of(double x) { return std::log(x); }
inline double log1p_of(double x) { return std::log1p(x); }

// A bfloat16 is the upper half of a float.
inline float from_bfloat16(uint16_t x) { return bits_as<float>(uint32_t(x) << 16); }

inline uint16_t to_bfloat16(float x) {
  const uint32_t bits = bits_as<uint32_t>(x), nearest_even = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  return x != x ? 0x7fc0 : nearest_even;
}

}  // namespace functions
