// From pointers, shapes and strides to the runtime, and from exceptions to status codes.
#ifndef LOOPWISE_C_BINDING_H
#define LOOPWISE_C_BINDING_H

#include <cstdlib>
#include <initializer_list>

#include "loopwise_runtime.h"

namespace loopwise {
inline namespace v1 {
namespace c {

using Arguments = std::initializer_list<const loopwise_array*>;
using Results = std::initializer_list<loopwise_array*>;

struct LastError {
  loopwise_error error{"", "", -1};
  std::string message;
};

inline View view_of(const Function& function, const Parameter& parameter,
                    const loopwise_array* array) {
  const auto problem = [&](const char* what) {
    return wrong_shape(subject(function, parameter) + what);
  };
  if (array == nullptr) throw problem(" is NULL");
  if (array->dtype != parameter.dtype) {
    throw wrong_dtype(function, parameter, describe(array->dtype).name);
  }
  if (array->ndim < 0 || (array->ndim > 0 && array->shape == nullptr)) {
    throw problem(" has no shape");
  }
  const Shape shape(array->shape, array->shape + array->ndim);
  if (std::any_of(shape.begin(), shape.end(), [](std::int64_t size) { return size < 0; })) {
    throw problem(" has a negative size");
  }
  if (array->data == nullptr && size_of(shape) != 0) throw problem(" has no data");
  View view = View::packed(array->data, describe(parameter.dtype).size, shape);
  if (array->strides != nullptr) view.strides.assign(array->strides, array->strides + array->ndim);
  return view;
}

// Its shape follows its entries, in one block.
inline loopwise_array allocated(const Parameter& parameter, const Shape& shape) {
  const std::int64_t bytes = times(size_of(shape), describe(parameter.dtype).size);
  const auto words = static_cast<std::size_t>(bytes / 8 + 1);
  auto* const block = static_cast<std::int64_t*>(std::malloc((words + shape.size()) * 8));
  if (block == nullptr) throw std::bad_alloc();
  std::copy(shape.begin(), shape.end(), block + words);
  return {block, parameter.dtype, static_cast<int>(shape.size()), block + words, nullptr};
}

inline void release(loopwise_array* array) {
  if (array == nullptr) return;
  std::free(array->data);
  *array = {};
}

inline void run(const Function& function, const Settings& settings, Arguments arguments,
                Results results, std::vector<loopwise_array*>& made) {
  std::vector<View> inputs, outputs;
  for (const loopwise_array* array : arguments) {
    inputs.push_back(view_of(function, function.arguments[inputs.size()], array));
  }
  Call call(function, std::move(inputs), settings);
  made.reserve(results.size());
  for (loopwise_array* array : results) {
    const Parameter& parameter = function.results[outputs.size()];
    const Shape& shape = call.result_shape(outputs.size());
    if (array != nullptr && array->dtype == 0 && array->data == nullptr) {
      *array = allocated(parameter, shape);
      made.push_back(array);
    }
    const View& view = outputs.emplace_back(view_of(function, parameter, array));
    if (view.shape != shape) {
      throw wrong_shape(subject(function, parameter) + " has shape " + tuple_text(view.shape) +
                        ", but must have the shape " + tuple_text(shape));
    }
    for (std::size_t axis = 0; axis < shape.size() && size_of(shape) != 0; ++axis) {
      if (shape[axis] > 1 && view.strides[axis] == 0) {
        throw wrong_shape(subject(function, parameter) + " is written to, but has a stride of 0");
      }
    }
  }
  call.run(outputs, own_threads(settings));
}

inline int enter(const Function& (*function)(), const Settings& settings, LastError& last,
                 Arguments arguments, Results results) noexcept {
  std::vector<loopwise_array*> made;
  int status = LOOPWISE_OK;
  try {
    try {
      run(function(), settings, arguments, results, made);
      last.error = {"", "", -1};
      return LOOPWISE_OK;
    } catch (const Error& error) {
      status = error.status;
      last.message = error.what();
      last.error = {error.kind, last.message.c_str(), error.element};
    }
  } catch (const std::exception&) {  // the standard library throws only for want of memory here
    status = LOOPWISE_NO_MEMORY;
    last.error = {"MemoryError", "cannot allocate the memory that the call needs", -1};
  }
  for (loopwise_array* array : made) release(array);
  return status;
}

}  // namespace c
}  // namespace v1
}  // namespace loopwise

#endif
