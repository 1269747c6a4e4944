// Checks a call's arguments, and finds the shapes of its results.
#ifndef LOOPWISE_SHAPES_H
#define LOOPWISE_SHAPES_H

#include "loopwise_text.h"

namespace loopwise {
inline namespace v1 {

inline std::string subject(const Function& function, const Parameter& parameter) {
  return std::string(function.name) + ": '" + parameter.name + "'";
}

inline Error wrong_dtype(const Function& function, const Parameter& parameter,
                         const std::string& found) {
  return {LOOPWISE_WRONG_DTYPE, "TypeError",
          subject(function, parameter) + " has dtype " + found + ", but was exported as " +
              describe(parameter.dtype).name};
}

inline Error wrong_shape(const std::string& message) {
  return {LOOPWISE_WRONG_SHAPE, "ValueError", message};
}

// A `Size` may be symbolic, for a compiler that only follows shapes.
template <class Size>
class Shapes {
 public:
  using Sizes = std::vector<Size>;

  Shapes(const Function& function, const std::vector<Sizes>& arguments) {
    if (function.loop == nullptr) {
      throw Error(LOOPWISE_UNSUPPORTED, "NotImplementedError", function.refusal);
    }
    for (std::size_t n = 0; n < arguments.size(); ++n) {
      const Parameter& parameter = function.arguments[n];
      const bool is_cotangent = n + function.cotangents >= arguments.size();
      const auto problem = [&](const std::string& reason) {
        return wrong_shape(subject(function, parameter) + " has shape " +
                           tuple_text(arguments[n]) + ", but " + reason);
      };
      Sizes own;
      if (!split(parameter, arguments[n], own)) throw problem("must have " + pattern(parameter));
      if (!join(own, parameter.batch == kLeading, is_cotangent)) {
        const std::string others = is_cotangent ? "its result has" : "those before it have";
        throw problem(others + " the batch dimensions " + tuple_text(batch));
      }
    }
    for (const std::size_t n : function.gradient_of) results.push_back(arguments[n]);
    for (std::size_t n = results.size(); n < function.results.size(); ++n) {
      const Parameter& result = function.results[n];
      Sizes shape(result.core.begin(), result.core.end());
      shape.insert(shape.begin() + std::max(result.batch, 0), batch.begin(), batch.end());
      results.push_back(shape);
    }
  }

  Sizes batch;
  std::vector<Sizes> results;

 private:
  static std::string pattern(const Parameter& parameter) {
    std::vector<std::string> sizes;
    for (const std::int64_t size : parameter.core) sizes.push_back(std::to_string(size));
    if (parameter.batch != kNowhere) {
      const char* const open = parameter.batch == kLeading ? "..." : "batch";
      sizes.insert(sizes.begin() + std::max(parameter.batch, 0), open);
    }
    return "the shape " + tuple_text(sizes);
  }

  // Takes the batch dimensions out, and says whether what is left is the core.
  static bool split(const Parameter& parameter, Sizes shape, Sizes& own) {
    if (shape.size() < parameter.core.size()) return false;
    const auto rank = static_cast<std::ptrdiff_t>(shape.size() - parameter.core.size());
    if (parameter.batch != kLeading && rank != (parameter.batch == kNowhere ? 0 : 1)) return false;
    const auto start = shape.begin() + std::max(parameter.batch, 0);
    own.assign(start, start + rank);
    shape.erase(start, start + rank);
    return std::equal(shape.begin(), shape.end(), parameter.core.begin());
  }

  // A cotangent may broadcast to the batch, but not widen it.
  bool join(const Sizes& own, bool broadcasts, bool is_cotangent) {
    if (is_cotangent && own.size() > batch.size()) return false;
    Sizes joined = batch;
    for (std::size_t back = 1; back <= own.size(); ++back) {
      const Size& size = own[own.size() - back];
      if (back > joined.size()) joined.insert(joined.begin(), size);
      Size& common = joined[joined.size() - back];
      if (common == size || (broadcasts && size == 1)) continue;
      if (!broadcasts || is_cotangent || common != 1) return false;
      common = size;
    }
    batch = joined;
    return true;
  }
};

}  // namespace v1
}  // namespace loopwise

#endif
