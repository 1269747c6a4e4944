// How an exported function describes itself to the runtime.
#ifndef LOOPWISE_FUNCTION_H
#define LOOPWISE_FUNCTION_H

#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <vector>

#include "loopwise_array.h"
#include "loopwise_scalars.h"

namespace loopwise {
inline namespace v1 {

using Shape = std::vector<std::int64_t>;

struct DType {
  const char* name;
  char kind;  // NumPy's letter
  std::int64_t size;
};

inline DType describe(int dtype) {
  static constexpr DType all[] = {
      {"unknown", '?', 1}, {"bool", 'b', 1},    {"int8", 'i', 1},    {"int16", 'i', 2},
      {"int32", 'i', 4},   {"int64", 'i', 8},   {"uint8", 'u', 1},   {"uint16", 'u', 2},
      {"uint32", 'u', 4},  {"uint64", 'u', 8},  {"float16", 'f', 2}, {"float32", 'f', 4},
      {"float64", 'f', 8}};
  return all[dtype < LOOPWISE_BOOL || dtype > LOOPWISE_FLOAT64 ? 0 : dtype];
}

// Where an array has its batch dimensions, unless it has just one, at a numbered axis.
constexpr int kLeading = -1;  // any number before the core, which broadcast
constexpr int kNowhere = -2;

struct Parameter {
  const char* name;
  loopwise_dtype dtype;
  Shape core;  // what one element has
  int batch;
};

struct Failure {
  const char* kind;
  const char* message;   // with {0} for the first of the evidence, and so on
  const char* evidence;  // a letter for the type of each
  const char* source;
};

// Some elements that are evenly spaced in every array.
struct Row {
  struct Operand {
    char* data;
    std::int64_t step;
  };

  template <class T>
  T* at(std::size_t operand, std::int64_t n) const {
    return reinterpret_cast<T*>(operands[operand].data + n * operands[operand].step);
  }

  const Operand* operands;  // the arguments, and then the results
  std::int64_t first;       // its place in the batch, or -1 if there is no batch
  std::int64_t count;
  char* scratch;
  Number* evidence;
};

struct Outcome {
  int failure;  // 0, or counted from 1
  std::int64_t at;
};

struct Function {
  const char* name;
  std::vector<Parameter> arguments;
  std::vector<Parameter> results;
  // In a reverse derivative: how many of the last arguments are cotangents, and the argument whose
  // gradient each result is. Elements add to a gradient, in float64.
  std::size_t cotangents;
  std::vector<std::size_t> gradient_of;
  std::vector<Failure> failures;
  std::int64_t scratch;  // bytes for each thread
  std::int64_t cost;     // of an element, roughly, in additions
  Outcome (*loop)(Row);
  const char* refusal;  // why there is no loop
};

struct Error : std::runtime_error {
  Error(loopwise_status code, const char* name, const std::string& message, std::int64_t place = -1)
      : std::runtime_error(message), status(code), kind(name), element(place) {}

  loopwise_status status;
  const char* kind;  // as in loopwise_error
  std::int64_t element;
};

}  // namespace v1
}  // namespace loopwise

#endif
