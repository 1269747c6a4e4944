// From Python's objects to the runtime, and back. NumPy is reached through Python, so that a
// build needs none of its headers and works with any version of it.
#ifndef LOOPWISE_NUMPY_BINDING_H
#define LOOPWISE_NUMPY_BINDING_H

#include <nanobind/nanobind.h>

#include <deque>

#include "loopwise_runtime.h"

namespace loopwise {
inline namespace v1 {
namespace numpy {

namespace nb = nanobind;

// Holds an array's memory in place. Unlike nb::ndarray, it takes strides of any number of bytes.
class Buffer {
 public:
  Buffer(nb::handle array, int flags) {
    if (PyObject_GetBuffer(array.ptr(), &buffer_, flags) != 0) throw nb::python_error();
  }
  Buffer(const Buffer&) = delete;
  ~Buffer() { PyBuffer_Release(&buffer_); }

  View view() const {
    return {static_cast<char*>(buffer_.buf), buffer_.itemsize,
            Shape(buffer_.shape, buffer_.shape + buffer_.ndim),
            Shape(buffer_.strides, buffer_.strides + buffer_.ndim)};
  }

 private:
  Py_buffer buffer_;
};

// A Python number takes the parameter's dtype, if that is of its kind or a wider one.
inline bool is_weak(nb::handle x, char kind) {
  if (PyBool_Check(x.ptr())) return true;
  return PyLong_CheckExact(x.ptr()) ? kind != 'b' : PyFloat_CheckExact(x.ptr()) && kind == 'f';
}

inline nb::object as_array(const nb::module_& np, const Function& function,
                           const Parameter& parameter, nb::handle x) {
  const DType type = describe(parameter.dtype);
  const nb::object dtype = np.attr("dtype")(type.name);
  if (is_weak(x, type.kind)) return np.attr("asarray")(x, dtype);
  if (!x.type().is(np.attr("ndarray")) && nb::isinstance(x, np.attr("ma").attr("MaskedArray"))) {
    throw Error(LOOPWISE_WRONG_DTYPE, "TypeError",
                subject(function, parameter) + " is a masked array, whose mask would be lost");
  }
  const nb::object array = np.attr("asarray")(x), found = array.attr("dtype");
  if (found.equal(dtype)) return array;
  if (found.equal(dtype.attr("newbyteorder")())) return array.attr("astype")(dtype);
  throw wrong_dtype(function, parameter, nb::str(found).c_str());
}

inline nb::list run(const Function& function, const Settings& settings, const nb::args& given) {
  if (given.size() != function.arguments.size()) {
    std::vector<std::string> names;
    for (const Parameter& parameter : function.arguments) names.push_back(parameter.name);
    throw Error(LOOPWISE_WRONG_SHAPE, "TypeError",
                std::string(function.name) + " takes the arguments " + tuple_text(names) +
                    ", but got " + std::to_string(given.size()));
  }
  const nb::module_ np = nb::module_::import_("numpy");
  std::deque<Buffer> held;
  std::vector<View> inputs, outputs;
  for (const Parameter& parameter : function.arguments) {
    const nb::object array = as_array(np, function, parameter, given[inputs.size()]);
    inputs.push_back(held.emplace_back(array, PyBUF_STRIDES).view());
  }
  Call call(function, std::move(inputs), settings);
  nb::list results;
  std::vector<nb::object> arrays;
  for (const Parameter& parameter : function.results) {
    nb::list shape;
    for (const std::int64_t size : call.result_shape(outputs.size())) shape.append(size);
    arrays.push_back(np.attr("empty")(shape, describe(parameter.dtype).name));
    outputs.push_back(held.emplace_back(arrays.back(), PyBUF_STRIDED).view());
  }
  {
    const nb::gil_scoped_release others_may_run;
    call.run(outputs, own_threads(settings));
  }
  for (std::size_t n = 0; n < arrays.size(); ++n) {
    results.append(outputs[n].shape.empty() ? nb::object(arrays[n][nb::tuple()]) : arrays[n]);
  }
  return results;
}

inline nb::object enter(const Function& function, const Settings& settings, const nb::args& given) {
  try {
    const nb::list results = run(function, settings, given);
    const bool is_single = results.size() == 1 && function.gradient_of.empty();
    return is_single ? nb::object(results[0]) : nb::tuple(results);
  } catch (const Error& error) {
    PyErr_SetString(nb::module_::import_("builtins").attr(error.kind).ptr(), error.what());
    throw nb::python_error();
  }
}

}  // namespace numpy
}  // namespace v1
}  // namespace loopwise

#endif
