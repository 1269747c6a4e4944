// Arrays in memory, with any strides.
#ifndef LOOPWISE_VIEWS_H
#define LOOPWISE_VIEWS_H

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <memory>
#include <new>
#include <utility>

#include "loopwise_function.h"

namespace loopwise {
inline namespace v1 {

// A size that no memory could have is refused before it overflows.
inline std::int64_t times(std::int64_t a, std::int64_t b) {
  if (b != 0 && a > std::numeric_limits<std::int64_t>::max() / 2 / b) throw std::bad_alloc();
  return a * b;
}

inline std::int64_t size_of(const Shape& shape) {
  if (std::count(shape.begin(), shape.end(), 0) != 0) return 0;
  std::int64_t size = 1;
  for (const std::int64_t length : shape) size = times(size, length);
  return size;
}

inline Shape unravelled(std::int64_t place, const Shape& shape) {
  Shape index(shape.size());
  for (std::size_t axis = shape.size(); axis-- > 0; place /= shape[axis]) {
    index[axis] = place % shape[axis];
  }
  return index;
}

struct View {
  static View packed(void* data, std::int64_t item, const Shape& shape) {
    View view{static_cast<char*>(data), item, shape, Shape(shape.size())};
    std::int64_t stride = size_of(shape) != 0 ? item : 0;
    for (std::size_t axis = shape.size(); axis-- > 0; stride = times(stride, shape[axis])) {
      view.strides[axis] = stride;
    }
    return view;
  }

  // The entry at a place in C's order.
  char* at(std::int64_t place) const {
    std::int64_t offset = 0;
    for (std::size_t axis = shape.size(); axis-- > 0; place /= shape[axis]) {
      offset += place % shape[axis] * strides[axis];
    }
    return data + offset;
  }

  View with_first(int axis) const {
    View moved = *this;
    if (axis > 0) {
      for (Shape* each : {&moved.shape, &moved.strides}) {
        std::rotate(each->begin(), each->begin() + axis, each->begin() + axis + 1);
      }
    }
    return moved;
  }

  // Whether its entries are aligned, and its last `rank` dimensions packed.
  bool has_packed(std::size_t rank) const {
    std::int64_t expected = item;
    for (std::size_t back = 0; back < shape.size(); ++back) {
      const std::size_t axis = shape.size() - 1 - back;
      const bool fits = back < rank ? strides[axis] == expected : strides[axis] % item == 0;
      if (shape[axis] > 1 && !fits) return false;
      if (back < rank) expected = times(expected, shape[axis]);
    }
    return reinterpret_cast<std::uintptr_t>(data) % static_cast<std::uintptr_t>(item) == 0;
  }

  bool may_overlap(const View& other) const {
    if (size_of(shape) == 0 || size_of(other.shape) == 0) return false;
    const auto own = extent(), others = other.extent();
    return own.first < others.second && others.first < own.second;
  }

  std::pair<std::uintptr_t, std::uintptr_t> extent() const {
    std::int64_t low = 0, high = item;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      (strides[axis] < 0 ? low : high) += (shape[axis] - 1) * strides[axis];
    }
    const auto start = reinterpret_cast<std::uintptr_t>(data);
    return {start + static_cast<std::uintptr_t>(low), start + static_cast<std::uintptr_t>(high)};
  }

  // Calls `visit(place, address)` for each entry, in C's order.
  template <class Visit>
  void for_each(Visit visit) const {
    const std::int64_t size = size_of(shape), length = shape.empty() ? 1 : shape.back();
    const std::int64_t step = shape.empty() ? 0 : strides.back();
    for (std::int64_t first = 0; first < size; first += length) {
      char* const row = at(first);
      for (std::int64_t n = 0; n < length; ++n) visit(first + n, row + n * step);
    }
  }

  char* data;
  std::int64_t item;  // bytes
  Shape shape, strides;
};

// Zeroed memory, which lasts as long as this does.
class Arena {
 public:
  static constexpr std::int64_t kLine = 64;

  char* take(std::int64_t bytes) {
    auto room = static_cast<std::size_t>(bytes + 2 * kLine);  // threads share no cache line
    Block block(std::calloc(room, 1));
    void* start = block.get();
    if (start == nullptr) throw std::bad_alloc();
    blocks_.push_back(std::move(block));
    return static_cast<char*>(std::align(kLine, static_cast<std::size_t>(bytes), start, room));
  }

  View array(std::int64_t item, const Shape& shape) {
    return View::packed(take(times(size_of(shape), item)), item, shape);
  }

 private:
  struct Free {
    void operator()(void* block) const { std::free(block); }
  };
  using Block = std::unique_ptr<void, Free>;
  std::vector<Block> blocks_;
};

template <class T>
T read(const char* address) {
  T value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

template <class T>
void write(char* address, T value) {
  std::memcpy(address, &value, sizeof value);
}

inline double read_float(const char* address, std::int64_t item) {
  if (item != 2) return item == 8 ? read<double>(address) : read<float>(address);
  const int bits = read<std::uint16_t>(address), power = bits >> 10 & 31, fraction = bits & 1023;
  double size = std::ldexp(power != 0 ? fraction + 1024 : fraction, std::max(power, 1) - 25);
  if (power == 31) size = fraction != 0 ? std::nan("") : HUGE_VAL;
  return bits >> 15 != 0 ? -size : size;
}

inline void write_float(char* address, std::int64_t item, double value) {
  if (item == 8) return write(address, value);
  if (item == 4) return write(address, static_cast<float>(value));
  const double size = std::fabs(value);
  int bits = std::isnan(value) ? 0x7e00 : 0x7c00;
  if (size < 65520) {  // a fraction that rounds up carries into the exponent
    const int power = size == 0 ? -14 : std::max(std::ilogb(size), -14);
    bits = ((power + 14) << 10) + static_cast<int>(std::nearbyint(std::ldexp(size, 10 - power)));
  }
  write(address, static_cast<std::uint16_t>(bits | (std::signbit(value) ? 0x8000 : 0)));
}

}  // namespace v1
}  // namespace loopwise

#endif
