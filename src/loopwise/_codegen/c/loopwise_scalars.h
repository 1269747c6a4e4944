// What loopwise's kernels need beyond <cmath>. Every function here has a result for any argument.
#ifndef LOOPWISE_SCALARS_H
#define LOOPWISE_SCALARS_H

#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

#if defined(__FAST_MATH__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#error "loopwise's kernels rely on NaN and on the order of sums: build them without -ffast-math"
#endif

// Define these first to qualify the kernels otherwise, as with __device__.
#ifndef LOOPWISE_FUNCTION
#define LOOPWISE_FUNCTION inline
#endif
#ifndef LOOPWISE_TABLE
#define LOOPWISE_TABLE inline constexpr
#endif
#ifndef LOOPWISE_RESTRICT
#define LOOPWISE_RESTRICT __restrict
#endif

namespace loopwise {
// An export names it after the text of its headers, so that those of any age link together.
inline namespace v1 {

// A value that a failed check reports.
union Number {
  std::int64_t i;
  std::uint64_t u;
  double f;
};

template <class T> constexpr T infinity = std::numeric_limits<T>::infinity();
template <class T> constexpr T not_a_number = std::numeric_limits<T>::quiet_NaN();
template <class T> constexpr T lowest = std::numeric_limits<T>::lowest();
template <class T> constexpr T highest = std::numeric_limits<T>::max();

// The first argument decides the type, so that the second can be a plain literal.
template <class T> using Same = std::common_type_t<T>;
// Arithmetic in this type wraps around, and is never promoted to int.
template <class T> using Wrapping = std::common_type_t<std::make_unsigned_t<T>, unsigned>;

template <class T> LOOPWISE_FUNCTION T* array_at(char* scratch, std::uint64_t offset) {
  return static_cast<T*>(static_cast<void*>(scratch + offset));
}

template <class To, class From> LOOPWISE_FUNCTION To bit_cast(From x) {
  static_assert(sizeof(To) == sizeof(From));
  To result;
  std::memcpy(&result, &x, sizeof result);
  return result;
}

// A float that does not fit gives the lowest integer.
template <class To, class From> LOOPWISE_FUNCTION To to_integer(From x) {
  constexpr From beyond = 2 * static_cast<From>(highest<To> / 2 + 1);
  return x >= static_cast<From>(lowest<To>) && x < beyond ? static_cast<To>(x) : lowest<To>;
}

template <class T> LOOPWISE_FUNCTION T add(T a, Same<T> b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) + static_cast<Wrapping<T>>(b));
}

template <class T> LOOPWISE_FUNCTION T subtract(T a, Same<T> b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) - static_cast<Wrapping<T>>(b));
}

template <class T> LOOPWISE_FUNCTION T multiply(T a, Same<T> b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) * static_cast<Wrapping<T>>(b));
}

template <class T> LOOPWISE_FUNCTION T negative(T x) { return loopwise::subtract(T{0}, x); }

template <class T> LOOPWISE_FUNCTION T absolute(T x) { return x > 0 ? x : loopwise::negative(x); }

LOOPWISE_FUNCTION bool add_overflows(std::int64_t a, std::int64_t b) {
  return (loopwise::add(a, b) < a) != (b < 0);
}

// Division by zero gives 0, and the lowest integer over -1 wraps around.
template <class T> LOOPWISE_FUNCTION T truncate_divide(T a, Same<T> b) {
  if constexpr (std::is_signed_v<T>) {
    if (b == -1) return loopwise::negative(a);
  }
  return b == 0 ? T{0} : static_cast<T>(a / b);
}

// A count that is negative, or not less than the width, shifts every bit out.
template <class T> LOOPWISE_FUNCTION T shift_left(T x, Same<T> count) {
  if (static_cast<Wrapping<T>>(count) >= 8 * sizeof(T)) return 0;
  return static_cast<T>(static_cast<Wrapping<T>>(x) << count);
}

template <class T> LOOPWISE_FUNCTION T shift_right(T x, Same<T> count) {
  if (static_cast<Wrapping<T>>(count) < 8 * sizeof(T)) return static_cast<T>(x >> count);
  return static_cast<T>(x >> (8 * sizeof(T) - 1) >> 1);
}

// NaN wins.
template <class T> LOOPWISE_FUNCTION T maximum(T a, Same<T> b) {
  if constexpr (std::is_floating_point_v<T>) {
    if (std::isnan(a)) return a;
  }
  return a > b ? a : b;
}

template <class T> LOOPWISE_FUNCTION T minimum(T a, Same<T> b) {
  if constexpr (std::is_floating_point_v<T>) {
    if (std::isnan(a)) return a;
  }
  return a < b ? a : b;
}

LOOPWISE_FUNCTION std::int64_t clamp(std::int64_t n, std::int64_t low, std::int64_t high) {
  return n < low ? low : n > high ? high : n;
}

template <class T> LOOPWISE_FUNCTION T mantissa(T x) {
  int exponent;
  return std::frexp(x, &exponent);
}

template <class T> LOOPWISE_FUNCTION std::int32_t exponent(T x) {
  int result = 0;
  if (std::isfinite(x)) static_cast<void>(std::frexp(x, &result));
  return result;
}

template <class T> LOOPWISE_FUNCTION T ldexp(T x, std::int64_t n) {
  return std::ldexp(x, static_cast<int>(loopwise::clamp(n, -65536, 65536)));
}

}  // namespace v1
}  // namespace loopwise

#endif
