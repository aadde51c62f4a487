// The elementwise operations, by name and by the type of their operands. A boolean is a byte.

#include <string_view>
#include <type_traits>

#include "functions.h"
#include "tape.h"

namespace {

using namespace functions;
using std::string_view;

// Each lambda has a type of its own, and so gets a loop of its own, into which it is inlined.
template <typename A, typename B = A, typename C = B, typename Function>
Operation loop_over(Function given) {
  static const Function function = given;
  return [](int64_t count, void* result, const void* first, const void* second, const void* third) {
    const auto entry = [=](int64_t i) {
      if constexpr (std::is_invocable_v<Function, A>)
        return function(((const A*)first)[i]);
      else if constexpr (std::is_invocable_v<Function, A, B>)
        return function(((const A*)first)[i], ((const B*)second)[i]);
      else
        return function(((const A*)first)[i], ((const B*)second)[i], ((const C*)third)[i]);
    };
    auto* __restrict entries = (decltype(entry(0))*)result;
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; i++) entries[i] = entry(i);
  };
}

template <typename T>
Operation of_any_type(string_view name) {
  if (name == "to_float32") return loop_over<T>([](T a) { return float(a); });
  if (name == "to_float64") return loop_over<T>([](T a) { return double(a); });
  if (name == "to_int64") return loop_over<T>([](T a) { return int64_t(a); });
  if (name == "eq") return loop_over<T>([](T a, T b) -> uint8_t { return a == b; });
  if (name == "ne") return loop_over<T>([](T a, T b) -> uint8_t { return a != b; });
  if (name == "lt") return loop_over<T>([](T a, T b) -> uint8_t { return a < b; });
  if (name == "le") return loop_over<T>([](T a, T b) -> uint8_t { return a <= b; });
  if (name == "maximum") return loop_over<T>([](T a, T b) { return maximum(a, b); });
  if (name == "minimum") return loop_over<T>([](T a, T b) { return minimum(a, b); });
  if (name == "where") return loop_over<uint8_t, T>([](uint8_t is, T a, T b) { return is ? a : b; });
  return nullptr;
}

template <typename T>
Operation of_numbers(string_view name) {
  if (name == "add") return loop_over<T>([](T a, T b) { return a + b; });
  if (name == "sub") return loop_over<T>([](T a, T b) { return a - b; });
  if (name == "mul") return loop_over<T>([](T a, T b) { return a * b; });
  if (name == "neg") return loop_over<T>([](T a) { return -a; });
  if (name == "abs") return loop_over<T>([](T a) { return std::abs(a); });
  if (name == "sign") return loop_over<T>([](T a) { return T(a > 0) - T(a < 0); });
  return of_any_type<T>(name);
}

template <typename T>
Operation of_reals(string_view name) {
  if (name == "div") return loop_over<T>([](T a, T b) { return a / b; });
  if (name == "sqrt") return loop_over<T>([](T a) { return std::sqrt(a); });
  if (name == "floor") return loop_over<T>([](T a) { return std::floor(a); });
  if (name == "ceil") return loop_over<T>([](T a) { return std::ceil(a); });
  if (name == "round") return loop_over<T>([](T a) { return std::nearbyint(a); });
  if (name == "sin") return loop_over<T>([](T a) { return std::sin(a); });
  if (name == "cos") return loop_over<T>([](T a) { return std::cos(a); });
  if (name == "asin") return loop_over<T>([](T a) { return std::asin(a); });
  if (name == "exp") return loop_over<T>([](T a) { return exp_of(a); });
  if (name == "expm1") return loop_over<T>([](T a) { return expm1_of(a); });
  if (name == "log") return loop_over<T>([](T a) { return log_of(a); });
  if (name == "log1p") return loop_over<T>([](T a) { return log1p_of(a); });
  if (name == "tanh") return loop_over<T>([](T a) { return tanh_of(a); });
  if (name == "threshold_backward") return loop_over<T>([](T grad, T a, T limit) { return a <= limit ? 0 : grad; });
  return of_numbers<T>(name);
}

Operation of_floats(string_view name) {
  if (name == "to_bfloat16") return loop_over<float>([](float a) { return to_bfloat16(a); });
  return of_reals<float>(name);
}

Operation of_bytes(string_view name) {
  using T = uint8_t;
  if (name == "bitwise_and") return loop_over<T>([](T a, T b) -> T { return a & b; });
  if (name == "bitwise_or") return loop_over<T>([](T a, T b) -> T { return a | b; });
  return of_any_type<T>(name);
}

Operation of_bfloats(string_view name) {
  if (name == "to_float32") return loop_over<uint16_t>([](uint16_t a) { return from_bfloat16(a); });
  return nullptr;
}

}  // namespace

// Returns null if there is no such operation.
extern "C" Operation find_operation(const char* name, const char* dtype) {
  const string_view type = dtype;
  if (type == "float32") return of_floats(name);
  if (type == "float64") return of_reals<double>(name);
  if (type == "int64" && string_view(name) == "remainder")  // by a positive number
    return loop_over<int64_t>([](int64_t a, int64_t b) { return a % b + (a % b < 0 ? b : 0); });
  if (type == "int64") return of_numbers<int64_t>(name);
  if (type == "bool" || type == "uint8") return of_bytes(name);
  if (type == "bfloat16") return of_bfloats(name);
  return nullptr;
}
